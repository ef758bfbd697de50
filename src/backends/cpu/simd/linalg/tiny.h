// Batches of tiny matrices. Each element is a vector, with one matrix in each
// lane, so the textbook algorithms run on whole vectors and without branches.
// Each gives the lanes in which its result can be trusted.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_TINY_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_TINY_H_

#include <algorithm>
#include <cstdint>
#include <limits>

#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/linalg/linalg_kernels.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::linalg {

template <class T>
class TinyGroup {
 public:
  // The matrices from `first` on. Memory from `end` on is not touched.
  TinyGroup(const TinyBatch<T>& batch, int64_t first, int64_t end)
      : batch_(batch), first_(first), left_(end - first) {}

  // An order that is known to the compiler unrolls the loops. It is 2 or 3, or
  // 0 for any.
  template <int kOrder>
  [[gnu::noinline]] Mask<T> Run() {
    static_assert(kOrder == 0 || kOrder == 2 || kOrder == 3);
    const int64_t n = kOrder > 0 ? kOrder : batch_.n;
    const TinyOp op = batch_.op;
    const int64_t columns = op == TinyOp::kDet ? 0 : batch_.columns;
    Load(batch_.a, n * n, a_);
    if (kOrder == 2 && op == TinyOp::kDet) return DetOfOrderTwo();
    if (batch_.b != nullptr) {
      Load(batch_.b, n * columns, b_);
    } else {
      for (int64_t i = 0; i < n * columns; ++i) b_[i] = 0;
      if (op == TinyOp::kInverse || op == TinyOp::kCofactor) {
        for (int64_t i = 0; i < n; ++i) b_[i * n + i] = 1;
      }
    }
    if (batch_.transpose) Transpose(n, a_);
    Mask<T> good = Mask<T>::Splat(1);
    if (op == TinyOp::kCholesky) {
      good = Cholesky(n);
    } else if (op == TinyOp::kCholeskyGradient) {
      CholeskyGradient(n);
    } else if (kOrder > 0 && op == TinyOp::kCofactor) {
      CofactorsByMinors(n);
    } else {
      const bool is_general = op != TinyOp::kTriangularSolve;
      V det = 1;
      if (is_general) good = Eliminate(n, columns, det);
      if (op == TinyOp::kDet || op == TinyOp::kCofactor)
        good = good && MultiplyPivots(n, det);
      if (op == TinyOp::kDet) {
        StoreNumbers(det);
        return good;
      }
      Substitute(n, columns, !is_general && batch_.lower != batch_.transpose);
      if (op == TinyOp::kCofactor) {  // det(a) a⁻ᵀ.
        for (int64_t i = 0; i < n * n; ++i) b_[i] = det * b_[i];
        Transpose(n, b_);
      }
    }
    for (int64_t i = 0; i < n * columns; ++i)
      good = good && abs(b_[i]) < V::Splat(kInfinity<T>);
    Store(n * columns);
    return good;
  }

 private:
  using V = Vec<T>;
  using Limits = std::numeric_limits<T>;

  // The relative rounding error of a sum of n terms.
  static V Tolerance(int64_t n) { return V::Splat(PivotTolerance<T>(n)); }

  // Whether each lane has a matrix that can be moved in whole vectors. The last
  // of those runs on into the matrices that follow.
  bool HasRoom(int64_t size) const {
    return (left_ - V::kLanes) * size >= V::kLanes - 1;
  }

  // Lanes without a matrix repeat the first.
  [[gnu::noinline]] void Load(const T* all, int64_t size, V* to) const {
    const T* const from = all + first_ * size;
    if (!HasRoom(size)) {
      for (int64_t i = 0; i < size; ++i) to[i] = V::Splat(from[i]);
      for (int64_t lane = 1; lane < std::min<int64_t>(left_, V::kLanes);
           ++lane) {
        for (int64_t i = 0; i < size; ++i)
          to[i].batch.data[lane] = from[lane * size + i];
      }
      return;
    }
    for (int64_t i = 0; i < size; i += V::kLanes) {
      gemm::Vector<T> square[V::kLanes];
      TAPEFLOW_UNROLL
      for (int j = 0; j < V::kLanes; ++j)
        square[j] = V::Load(from + j * size + i).batch;
      gemm::TransposeSquare(square);
      TAPEFLOW_UNROLL
      for (int j = 0; j < V::kLanes; ++j) to[i + j] = square[j];
    }
  }

  // Going backward, what runs on past a matrix is overwritten afterwards.
  [[gnu::noinline]] void Store(int64_t size) const {
    T* const to = batch_.out + first_ * size;
    if (!HasRoom(size)) {
      for (int64_t lane = 0; lane < std::min<int64_t>(left_, V::kLanes);
           ++lane) {
        for (int64_t i = 0; i < size; ++i)
          to[lane * size + i] = b_[i].batch.data[lane];
      }
      return;
    }
    for (int64_t i = (size - 1) / V::kLanes * V::kLanes; i >= 0;
         i -= V::kLanes) {
      gemm::Vector<T> square[V::kLanes];
      TAPEFLOW_UNROLL
      for (int j = 0; j < V::kLanes; ++j)
        square[j] = b_[std::min(i + j, size - 1)].batch;
      gemm::TransposeSquare(square);
      TAPEFLOW_UNROLL
      for (int j = 0; j < V::kLanes; ++j)
        square[j].store_unaligned(to + j * size + i);
    }
  }

  void StoreNumbers(V x) const {
    T* const to = batch_.out + first_;
    left_ < V::kLanes ? x.Store(to, static_cast<int>(left_)) : x.Store(to);
  }

  [[gnu::always_inline]] static void Transpose(int64_t n, V* x) {
    for (int64_t i = 1; i < n; ++i) {
      for (int64_t j = 0; j < i; ++j) {
        const V held = x[i * n + j].batch;
        x[i * n + j] = x[j * n + i].batch;
        x[j * n + i] = held;
      }
    }
  }

  [[gnu::always_inline]] static void SwapRows(Mask<T> where, int64_t n, V* x,
                                              V* y) {
    for (int64_t j = 0; j < n; ++j) {
      const V held = x[j];
      x[j] = Select(where, y[j], held);
      y[j] = Select(where, held, y[j]);
    }
  }

  // LU with row pivots of a, and the same row operations on b. Negates `sign`
  // at each swap. A pivot must exceed its own rounding error.
  [[gnu::always_inline]] Mask<T> Eliminate(int64_t n, int64_t columns,
                                           V& sign) {
    Mask<T> good = Mask<T>::Splat(1);
    for (int64_t k = 0; k < n; ++k) {
      V* const row = a_ + k * n;
      for (int64_t i = k + 1; i < n; ++i) {
        const Mask<T> is_larger = abs(a_[i * n + k]) > abs(row[k]);
        SwapRows(is_larger, n, row, a_ + i * n);
        SwapRows(is_larger, columns, b_ + k * columns, b_ + i * columns);
        sign = Select(is_larger, -sign, sign);
      }
      V error = 0;
      for (int64_t j = 0; j < k; ++j)
        error = MulAdd(V::Splat(DoubtfulPivotShare<T>(n)),
                       abs(row[j] * a_[j * n + k]), error);
      good =
          good && abs(row[k]) > error && abs(row[k]) < V::Splat(kInfinity<T>);
      for (int64_t i = k + 1; i < n; ++i) {
        const V factor = -a_[i * n + k] / row[k];
        a_[i * n + k] = factor;
        for (int64_t j = k + 1; j < n; ++j)
          a_[i * n + j] = MulAdd(factor, row[j], a_[i * n + j]);
        for (int64_t j = 0; j < columns; ++j)
          b_[i * columns + j] =
              MulAdd(factor, b_[k * columns + j], b_[i * columns + j]);
      }
    }
    return good;
  }

  // At this order the formula is as accurate as elimination.
  [[gnu::always_inline]] Mask<T> DetOfOrderTwo() const {
    const V across = a_[1] * a_[2];
    const V det = a_[0] * a_[3] - across;
    StoreNumbers(det);
    return abs(det) >
               MulAdd(Tolerance(2), abs(across), V::Splat(Limits::min())) &&
           abs(det) < V::Splat(kInfinity<T>);
  }

  // For order 2 or 3. Taking the other rows and columns in cyclic order gives a
  // minor of order 2 its sign.
  [[gnu::always_inline]] void CofactorsByMinors(int64_t n) {
    const auto at = [&](int64_t i, int64_t j) { return a_[i % n * n + j % n]; };
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        const V next = at(i + 1, j + 1);
        b_[i * n + j] = n == 2 ? (i == j ? next : -next)
                               : next * at(i + 2, j + 2) -
                                     at(i + 1, j + 2) * at(i + 2, j + 1);
      }
    }
  }

  // No partial product may overflow or underflow.
  [[gnu::always_inline]] Mask<T> MultiplyPivots(int64_t n, V& product) const {
    Mask<T> good = Mask<T>::Splat(1);
    for (int64_t k = 0; k < n; ++k) {
      product = product * a_[k * n + k];
      good = good && abs(product) >= V::Splat(Limits::min());
    }
    return good && abs(product) < V::Splat(kInfinity<T>);
  }

  [[gnu::always_inline]] void Substitute(int64_t n, int64_t columns,
                                         bool lower) {
    if (lower) {
      for (int64_t i = 0; i < n; ++i) SolveRow(n, columns, i, 0, i);
    } else {
      for (int64_t i = n - 1; i >= 0; --i) SolveRow(n, columns, i, i + 1, n);
    }
  }

  // Solves for row i of b, given rows [first, end).
  [[gnu::always_inline]] void SolveRow(int64_t n, int64_t columns, int64_t i,
                                       int64_t first, int64_t end) {
    for (int64_t j = 0; j < columns; ++j) {
      V rest = b_[i * columns + j];
      for (int64_t k = first; k < end; ++k)
        rest = MulAdd(-a_[i * n + k], b_[k * columns + j], rest);
      b_[i * columns + j] = batch_.unit_diagonal ? rest : rest / a_[i * n + i];
    }
  }

  // Writes the factor of a to b, which holds zeros.
  [[gnu::always_inline]] Mask<T> Cholesky(int64_t n) {
    Mask<T> good = Mask<T>::Splat(1);
    for (int64_t j = 0; j < n; ++j) {
      V pivot = a_[j * n + j];
      for (int64_t k = 0; k < j; ++k)
        pivot = MulAdd(-b_[j * n + k], b_[j * n + k], pivot);
      good = good && pivot > Tolerance(n) * abs(a_[j * n + j]);
      const V root = b_[j * n + j] = sqrt(pivot);
      for (int64_t i = j + 1; i < n; ++i) {
        V rest = 0.5 * a_[i * n + j] + 0.5 * a_[j * n + i];
        for (int64_t k = 0; k < j; ++k)
          rest = MulAdd(-b_[i * n + k], b_[j * n + k], rest);
        b_[i * n + j] = rest / root;
      }
    }
    return good;
  }

  // With a the factor l and b its adjoint g, the result s is symmetric, and s l
  // has the lower triangle of g / 2. That is solved from the last column back.
  [[gnu::always_inline]] void CholeskyGradient(int64_t n) {
    for (int64_t j = n - 1; j >= 0; --j) {
      for (int64_t i = n - 1; i >= j; --i) {
        V rest = 0.5 * b_[i * n + j];
        for (int64_t k = j + 1; k < n; ++k)
          rest = MulAdd(-b_[i * n + k], a_[k * n + j], rest);
        b_[i * n + j] = b_[j * n + i] = rest / a_[j * n + j];
      }
    }
  }

  const TinyBatch<T>& batch_;
  int64_t first_;
  int64_t left_;
  V a_[kMaxTinyOrder * kMaxTinyOrder];
  V b_[kMaxTinyOrder * kMaxTinyOrder];
};

template <class T>
int64_t RunTiny(const TinyBatch<T>& batch, int64_t first, int64_t end) {
  using V = Vec<T>;
  for (; first < end; first += V::kLanes) {
    TinyGroup<T> group(batch, first, end);
    const Mask<T> good = batch.n == 2   ? group.template Run<2>()
                         : batch.n == 3 ? group.template Run<3>()
                                        : group.template Run<0>();
    if (All(good)) continue;
    // The spare lanes repeat the first, so the first bad lane has a matrix.
    uint8_t flags[V::kLanes];
    good.Store(flags);
    return first + (std::find(flags, flags + V::kLanes, 0) - flags);
  }
  return end;
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::linalg

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_TINY_H_
