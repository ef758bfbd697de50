// The unblocked ends of the recursions for triangular factors.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_TRIANGLES_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_TRIANGLES_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/linalg/linalg_kernels.h"
#include "src/backends/cpu/simd/linalg/rows.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::linalg {

// X is a number or a vector. Halving first keeps the mean from overflowing.
template <class X>
[[gnu::always_inline]] inline void MirrorPair(Mirroring how, X half, X& lower,
                                              X& upper) {
  if (how == Mirroring::kAverage) lower = half * lower + half * upper;
  if (how == Mirroring::kMoveUpper) {
    lower = std::exchange(upper, X(0));
  } else {
    upper = lower;
  }
}

// Mirrors the square of vectors at offset `below` with the one at `above`.
template <class T>
[[gnu::always_inline]] inline void MirrorSquares(Mirroring how, const T* a,
                                                 T* out, int64_t stride,
                                                 int64_t below, int64_t above) {
  using Batch = gemm::Vector<T>;
  constexpr int kSide = Vec<T>::kLanes;
  Batch square[kSide];
  TAPEFLOW_UNROLL
  for (int i = 0; i < kSide; ++i)
    square[i] = Batch::load_unaligned(a + above + i * stride);
  gemm::TransposeSquare(square);
  TAPEFLOW_UNROLL
  for (int i = 0; i < kSide; ++i) {
    Batch lower = Batch::load_unaligned(a + below + i * stride);
    MirrorPair(how, Batch(T{0.5}), lower, square[i]);
    lower.store_unaligned(out + below + i * stride);
  }
  gemm::TransposeSquare(square);
  TAPEFLOW_UNROLL
  for (int i = 0; i < kSide; ++i)
    square[i].store_unaligned(out + above + i * stride);
}

template <class T>
void Mirror(Mirroring how, int64_t n, const T* a, T* out, int64_t stride) {
  constexpr int64_t kSide = Vec<T>::kLanes;
  // A band of rows faces whole cache lines.
  constexpr int64_t kBand = 16;
  const int64_t whole = n - n % kSide;
  for (int64_t band = 0; band < whole; band += kBand) {
    const int64_t end = std::min(whole, band + kBand);
    for (int64_t j = 0; j < end; j += kSide) {
      for (int64_t i = std::max(band, j + kSide); i < end; i += kSide)
        MirrorSquares(how, a, out, stride, i * stride + j, j * stride + i);
    }
  }
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = i < whole ? i - i % kSide : 0; j < i; ++j) {
      T lower = a[i * stride + j];
      T upper = a[j * stride + i];
      MirrorPair(how, T{0.5}, lower, upper);
      out[i * stride + j] = lower;
      out[j * stride + i] = upper;
    }
    out[i * stride + i] = a[i * stride + i];
  }
}

// Solves for a strip of kVectors vectors, of which a lone one may have only
// `count` lanes. A few rows stay in registers while the solved ones are
// subtracted. Rows past the end repeat the last, and are dropped.
template <class T, int kVectors>
[[gnu::noinline]] void SubstituteStrip(int64_t n, int count, MatrixView<T> t,
                                       bool unit_diagonal, T* b,
                                       int64_t stride) {
  using V = Vec<T>;
  const bool is_partial = kVectors == 1 && count < V::kLanes;
  V negated[kMaxSubstitutionOrder][kVectors];
  for (int64_t first = 0; first < n; first += kRowsAtOnce) {
    const T* rows[kRowsAtOnce];
    V x[kRowsAtOnce][kVectors];
    TAPEFLOW_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      const int64_t row = std::min(first + i, n - 1);
      rows[i] = t.data + row * t.row_stride;
      TAPEFLOW_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        const T* const from = b + row * stride + j * V::kLanes;
        x[i][j] = is_partial ? V::Load(from, count) : V::Load(from);
      }
    }
    const auto subtract = [&](int64_t k, int from_row) {
      V solved[kVectors];
      TAPEFLOW_UNROLL
      for (int j = 0; j < kVectors; ++j)
        solved[j] = gemm::LoadOnce(reinterpret_cast<const T*>(&negated[k][j]));
      TAPEFLOW_UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i) {
        if (i < from_row) continue;
        const V factor = V::Splat(rows[i][k * t.column_stride]);
        TAPEFLOW_UNROLL
        for (int j = 0; j < kVectors; ++j)
          x[i][j] = MulAdd(factor, solved[j], x[i][j]);
      }
    };
    for (int64_t k = 0; k < first; ++k) subtract(k, 0);
    TAPEFLOW_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      const int64_t k = first + i;
      if (k == n) return;
      TAPEFLOW_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        if (!unit_diagonal)
          x[i][j] = x[i][j] / V::Splat(rows[i][k * t.column_stride]);
        negated[k][j] = -x[i][j];
        T* const to = b + k * stride + j * V::kLanes;
        is_partial ? x[i][j].Store(to, count) : x[i][j].Store(to);
      }
      subtract(k, i + 1);
    }
  }
}

template <class T>
void Substitute(int64_t n, int64_t columns, MatrixView<T> t, bool unit_diagonal,
                T* b, int64_t stride) {
  constexpr int kLanes = Vec<T>::kLanes;
  constexpr int kVectors = 3;
  int64_t j = 0;
  for (; j + kVectors * kLanes <= columns; j += kVectors * kLanes)
    SubstituteStrip<T, kVectors>(n, kLanes, t, unit_diagonal, b + j, stride);
  for (; j < columns; j += kLanes) {
    const auto count = static_cast<int>(std::min<int64_t>(kLanes, columns - j));
    SubstituteStrip<T, 1>(n, count, t, unit_diagonal, b + j, stride);
  }
}

// Works on a copy whose rows are whole vectors, with zeros around the triangle.
template <class T>
bool Cholesky(int64_t n, T* a, int64_t stride) {
  using V = Vec<T>;
  alignas(V) T u[kMaxCholeskyOrder][kMaxCholeskyOrder];
  const auto start = [](int64_t i) { return i - i % V::kLanes; };
  for (int64_t i = 0; i < n; ++i) {
    V(0).Store(u[i] + start(i));
    V(0).Store(u[i] + start(n - 1));
    std::copy(a + i * stride + i, a + i * stride + n, u[i] + i);
  }
  for (int64_t k = 0; k < n; ++k) {
    if (!(u[k][k] > 0 && u[k][k] < kInfinity<T>)) return false;
    const T root = std::sqrt(u[k][k]);
    for (int64_t j = start(k); j < n; j += V::kLanes)
      (V::Load(u[k] + j) / V::Splat(root)).Store(u[k] + j);
    for (int64_t j = start(k + 1); j < n; j += V::kLanes) {
      const V negated = -V::Load(u[k] + j);
      const int64_t end = std::min<int64_t>(n, j + V::kLanes);
      for (int64_t i = k + 1; i < end; ++i)
        MulAdd(V::Splat(u[k][i]), negated, V::Load(u[i] + j)).Store(u[i] + j);
    }
    a[k * stride + k] = root;
  }
  for (int64_t i = 0; i < n; ++i)
    std::copy(u[i] + i + 1, u[i] + n, a + i * stride + i + 1);
  return true;
}

// The first element of largest magnitude, or 0 if any is not finite.
template <class T>
int64_t FindPivot(int64_t n, const T* x) {
  using V = Vec<T>;
  const T largest = Largest(n, x);
  if (!(largest > 0)) return 0;
  int64_t i = 0;
  while (!Any(abs(V::Load(x + i)) == V::Splat(largest))) i += V::kLanes;
  while (std::abs(x[i]) != largest) ++i;
  return i;
}

template <class T>
void Eliminate(int64_t m, int64_t width, T* a, int64_t stride,
               int64_t* pivots) {
  using V = Vec<T>;
  for (int64_t k = 0; k < width; ++k) {
    T* const column = a + k * stride;
    pivots[k] = k + FindPivot(m - k, column + k);
    for (int64_t j = 0; j < width; ++j)
      std::swap(a[j * stride + k], a[j * stride + pivots[k]]);
    // Below a zero pivot there are only zeros.
    const V pivot = V::Splat(column[k] == 0 ? 1 : column[k]);
    for (int64_t i = k + 1; i < m; i += V::kLanes)
      (V::Load(column + i) / pivot).Store(column + i);
    for (int64_t j = k + 1; j < width; ++j) {
      T* const other = a + j * stride;
      const V factor = V::Splat(-other[k]);
      for (int64_t i = k + 1; i < m; i += V::kLanes)
        MulAdd(factor, V::Load(column + i), V::Load(other + i))
            .Store(other + i);
    }
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::linalg

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_TRIANGLES_H_
