#include "src/backends/cpu/kernels/linalg/householder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "absl/functional/function_ref.h"
#include "src/backends/cpu/kernels/linalg/triangular.h"
#include "src/backends/cpu/runtime/thread_pool.h"

namespace tapeflow::internal::cpu {
namespace {

// How many reflections are gathered into one matrix product.
constexpr int64_t ReflectionsPerBlock(int64_t rows) {
  return rows < 192 ? 16 : rows < 640 ? 32 : 48;
}
// The same for a reduction from both sides, each of whose steps reads the
// block so far.
constexpr int64_t kStepsPerPanel = 16;

template <class T>
struct Reflector {
  T tau;
  T image;  // x is reflected to this multiple of the first axis.
  T scale;  // After its leading 1, v is this multiple of x.
};

// Replaces x by the v that reflects it onto the first axis. A tail whose
// squares would underflow is far below the matrix's rounding error, and is
// dropped.
template <class T>
Reflector<T> MakeReflector(int64_t n, T* x) {
  const T head = x[0];
  const T tail = DotProduct(n - 1, x + 1, x + 1);
  Reflector<T> h = {0, head, 0};
  if (tail > std::numeric_limits<T>::min() / kEpsilonOf<T>) {
    h.image = -std::copysign(std::sqrt(head * head + tail), head);
    h.tau = (h.image - head) / h.image;
    h.scale = 1 / (head - h.image);
  }
  x[0] = 1;
  LinalgLoopsOf<T>().scale(n - 1, h.scale, x + 1, x + 1);
  return h;
}

// c = c h₁ ... hₖ, or c hₖ ... h₁ if `backward`. With the vectors as the rows
// of v, that product is I - vᵀ t⁻¹ v, where t is the upper or the lower
// triangle of v vᵀ with 1 / τ on its diagonal.
template <class T>
void ReflectByBlock(const Block<T>& vectors, const T* taus, bool backward,
                    const Block<T>& c) {
  const int64_t count = vectors.rows;
  if (c.rows <= count) {  // Too few rows to repay the preparation.
    for (int64_t step = 0; c.rows > 0 && step < count; ++step) {
      const int64_t i = backward ? count - 1 - step : step;
      LinalgLoopsOf<T>().reflect_rows(c.rows, c.columns - i, &c(0, i), c.stride,
                                      &vectors(i, i), taus[i]);
    }
    return;
  }
  const Matrix<T> v(vectors);
  for (int64_t i = 0; i < count; ++i)
    std::fill_n(v.Row(i), taus[i] != 0 ? i : v.columns, T{0});
  const Matrix<T> t = ProductOf(v, v.Transposed());
  for (int64_t i = 0; i < count; ++i) t(i, i) = taus[i] != 0 ? 1 / taus[i] : 1;
  const Matrix<T> along = ProductOf(c, v.Transposed());
  SubstituteInPlace(t, {.lower = backward}, v);
  MultiplyBlocks(along, v, c, kSubtractProduct);
}

// If c starts as the identity, the blocks so far have left its top rows alone.
template <class T>
void ReflectBackward(const Reflections<T>& q, const Block<T>& c,
                     bool from_identity) {
  const int64_t block = ReflectionsPerBlock(c.rows);
  for (int64_t end = q.taus.columns; end > 0;) {
    const int64_t first = (end - 1) / block * block;
    ReflectByBlock(q.vectors.From(first, first).Rows(0, end - first),
                   q.taus.data + first, /*backward=*/true,
                   c.From(from_identity ? first : 0, first));
    end = first;
  }
}

// A product of a large matrix and a vector is cut into parts that threads can
// share, each with a sum of its own. The cuts depend on the size alone, so the
// bits do not depend on the threads.
template <class T>
class PartialSums {
 public:
  PartialSums(int64_t elements, int64_t n)
      : sums_(Matrix<T>::Padded(PartsFor(elements), n)) {}

  // Calls add(part, parts, sum) for each part, and writes the total to y.
  void Run(int64_t elements, int64_t n,
           absl::FunctionRef<void(int64_t, int64_t, T*)> add, T* y) const {
    const int64_t parts = PartsFor(elements);
    ParallelFor(parts, 1, [&](int64_t part, int64_t end) {
      for (; part < end; ++part) {
        std::fill_n(sums_.Row(part), n, T{0});
        add(part, parts, sums_.Row(part));
      }
    });
    static constexpr std::array<T, kMaxParts> kOnes = {1, 1, 1, 1, 1, 1, 1, 1};
    std::copy_n(sums_.data, n, y);
    if (parts > 1)
      LinalgLoopsOf<T>().add_rows(parts - 1, n, sums_.Row(1), sums_.stride,
                                  kOnes.data(), y);
  }

 private:
  static constexpr int64_t kMaxParts = 8;

  static int64_t PartsFor(int64_t elements) {
    constexpr int64_t kElementsPerPart = 1 << 15;
    int64_t parts = 1;
    while (parts < kMaxParts && 2 * parts * kElementsPerPart <= elements)
      parts *= 2;
    return parts;
  }

  Matrix<T> sums_;
};

// The updates of a panel that the matrix has yet to receive: it stands for
// a - Σ left[p]ᵀ right[p], over the first `count` rows p of both.
template <class T>
struct PendingUpdates {
  PendingUpdates(int64_t rows, int64_t columns)
      : left(2 * std::min(rows, kStepsPerPanel), rows),
        right(left.rows, columns) {}

  PendingUpdates(const PendingUpdates&) = delete;
  PendingUpdates& operator=(const PendingUpdates&) = delete;

  // Subtracts from y the `to` side from `first` on, weighted by the `from` side
  // at `index`. That updates a row or a column.
  void UpdateLine(const Block<T>& from, int64_t index, const Block<T>& to,
                  int64_t first, T* y) const {
    std::array<T, 2 * kStepsPerPanel> weights;
    for (int64_t p = 0; p < count; ++p) weights[p] = -from(p, index);
    LinalgLoopsOf<T>().add_rows(count, to.columns - first, to.data + first,
                                to.stride, weights.data(), y);
  }

  // The same, weighted by the products of x with the `from` side from `index`
  // on. That updates a product of the matrix and x.
  void UpdateProduct(const Block<T>& from, int64_t index, const T* x,
                     const Block<T>& to, int64_t first, T* y) const {
    std::array<T, 2 * kStepsPerPanel> weights;
    LinalgLoopsOf<T>().dot_rows(count, from.columns - index, from.data + index,
                                from.stride, x, weights.data());
    for (int64_t p = 0; p < count; ++p) weights[p] = -weights[p];
    LinalgLoopsOf<T>().add_rows(count, to.columns - first, to.data + first,
                                to.stride, weights.data(), y);
  }

  // The factors of the update to all from (first, first) on.
  Block<T> LeftFrom(int64_t first) const {
    return left.Rows(0, count).From(0, first).Transposed();
  }
  Block<T> RightFrom(int64_t first) const {
    return right.Rows(0, count).From(0, first);
  }

  Matrix<T> left;
  Matrix<T> right;
  int64_t count = 0;
};

}  // namespace

template <class T>
void ReflectEachRow(const Reflections<T>& q, const Block<T>& c) {
  ReflectBackward(q, c, /*from_identity=*/false);
}

template <class T>
void FormColumnsAsRows(const Reflections<T>& q, const Block<T>& c) {
  SetIdentity(c);
  ReflectBackward(q, c, /*from_identity=*/true);
}

template <class T>
Reflections<T> ReduceToTriangle(const Block<T>& a, double* diagonal) {
  const int64_t k = std::min(a.rows, a.columns);
  Reflections<T> q = {a.Rows(0, k), Matrix<T>(1, k)};
  for (int64_t first = 0; first < k;) {
    const int64_t end =
        std::min(k, first + ReflectionsPerBlock(a.rows - first));
    for (int64_t i = first; i < end; ++i) {
      const Reflector<T> h = MakeReflector(a.columns - i, &a(i, i));
      diagonal[i] = h.image;
      q.taus(0, i) = h.tau;
      if (i + 1 == end) break;
      LinalgLoopsOf<T>().reflect_rows(end - i - 1, a.columns - i, &a(i + 1, i),
                                      a.stride, &a(i, i), h.tau);
    }
    ReflectByBlock(a.From(first, first).Rows(0, end - first),
                   q.taus.data + first,
                   /*backward=*/false, a.From(end, first));
    first = end;
  }
  return q;
}

// With y = τ a v and w = y - (τ / 2) (y · v) v, a reflection from both sides
// subtracts v wᵀ + w vᵀ. Only the upper triangle is kept.
template <class T>
Reflections<T> ReduceToTridiagonal(const Block<T>& a, double* diagonal,
                                   double* beside) {
  const LinalgLoops<T>& loops = LinalgLoopsOf<T>();
  const int64_t n = a.rows;
  Reflections<T> q = {a.Part(0, 1, n - 1, n - 1), Matrix<T>(1, n - 1)};
  PendingUpdates<T> pending(n, n);
  const PartialSums<T> sums(n * n / 2, n);
  for (int64_t i = 0;; ++i) {
    if (pending.count == pending.left.rows) {
      MultiplyTriangle(pending.LeftFrom(i), pending.RightFrom(i), a.From(i, i),
                       /*lower=*/false, kSubtractProduct);
      pending.count = 0;
    }
    pending.UpdateLine(pending.left, i, pending.right, i, &a(i, i));
    diagonal[i] = a(i, i);
    const int64_t next = i + 1;
    const int64_t m = n - next;
    if (m == 0) return q;
    T* const v = &a(i, next);
    const Reflector<T> h = MakeReflector(m, v);
    beside[i] = h.image;
    q.taus(0, i) = h.tau;

    T* const w = &pending.right(pending.count, next);
    const auto add_part = [&](int64_t part, int64_t parts, T* sum) {
      // Parts of equal area.
      const auto start = [&](int64_t p) {
        const double share =
            1 - static_cast<double>(p) / static_cast<double>(parts);
        return m -
               static_cast<int64_t>(static_cast<double>(m) * std::sqrt(share));
      };
      const int64_t j = start(part);
      loops.add_symmetric(start(part + 1) - j, m - j, &a(next + j, next + j),
                          a.stride, v + j, sum + j);
    };
    sums.Run(m * m / 2, m, add_part, w);
    pending.UpdateProduct(pending.left, next, v, pending.right, next, w);
    loops.scale(m, h.tau, w, w);
    const T along = -h.tau / 2 * DotProduct(m, w, v);
    loops.add_rows(1, m, v, 0, &along, w);
    std::copy_n(v, m, &pending.left(pending.count, next));
    std::copy_n(w, m, &pending.left(pending.count + 1, next));
    std::copy_n(v, m, &pending.right(pending.count + 1, next));
    pending.count += 2;
  }
}

// Step i reflects row i by v, which subtracts y vᵀ with y = τ a v. Then it
// reflects the column below the diagonal by u, which subtracts u xᵀ with
// x = σ aᵀ u. Each element of that column is known as soon as its y is, and u
// is a multiple of the column, so one pass over the matrix gives both products.
template <class T>
BidiagonalBases<T> ReduceToBidiagonal(const Block<T>& a, const Block<T>& spare,
                                      double* diagonal, double* beside) {
  constexpr int64_t kRowsInCache = 4;
  const LinalgLoops<T>& loops = LinalgLoopsOf<T>();
  BidiagonalBases<T> bases = {{a, Matrix<T>(1, a.rows)},
                              {spare, Matrix<T>(1, a.rows - 1)}};
  PendingUpdates<T> pending(a.rows, a.columns);
  const PartialSums<T> sums(a.rows * a.columns, a.columns);
  for (int64_t i = 0;; ++i) {
    if (pending.count == pending.left.rows) {
      MultiplyBlocks(pending.LeftFrom(i), pending.RightFrom(i), a.From(i, i),
                     kSubtractProduct);
      pending.count = 0;
    }
    T* const v = &a(i, i);
    const int64_t n = a.columns - i;
    pending.UpdateLine(pending.left, i, pending.right, i, v);
    const Reflector<T> across = MakeReflector(n, v);
    diagonal[i] = across.image;
    const T tau = bases.q.taus(0, i) = across.tau;
    const int64_t next = i + 1;
    const int64_t m = a.rows - next;
    if (m == 0) return bases;

    T* const y = &pending.left(pending.count, next);
    T* const u = &spare(i, i);
    T* const x = &pending.right(pending.count + 1, next);
    std::fill_n(y, m, T{0});
    std::fill_n(u, m, T{0});
    pending.UpdateProduct(pending.right, i, v, pending.left, next, y);
    pending.UpdateLine(pending.right, i, pending.left, next, u);
    const auto add_part = [&](int64_t part, int64_t parts, T* sum) {
      const int64_t end = m * (part + 1) / parts;
      for (int64_t j = m * part / parts; j < end; j += kRowsInCache) {
        const int64_t rows = std::min(kRowsInCache, end - j);
        std::array<T, kRowsInCache> dots;
        loops.dot_rows(rows, n, &a(next + j, i), a.stride, v, dots.data());
        for (int64_t r = 0; r < rows; ++r) {
          y[j + r] = tau * (y[j + r] + dots[r]);
          u[j + r] += a(next + j + r, i) - y[j + r];
          // The first element of u is 1 whatever the column's is.
          dots[r] = j + r > 0 ? u[j + r] : 0;
        }
        loops.add_rows(rows, n - 1, &a(next + j, next), a.stride, dots.data(),
                       sum);
      }
    };
    sums.Run(m * n, n - 1, add_part, x);
    std::copy_n(v, n, &pending.right(pending.count++, i));

    const Reflector<T> down = MakeReflector(m, u);
    beside[i] = down.image;
    bases.p.taus(0, i) = down.tau;
    const T one = 1;
    loops.scale(n - 1, down.scale, x, x);
    loops.add_rows(1, n - 1, &a(next, next), 0, &one, x);
    pending.UpdateProduct(pending.left, next, u, pending.right, next, x);
    loops.scale(n - 1, down.tau, x, x);
    std::copy_n(u, m, &pending.left(pending.count++, next));
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define TAPEFLOW_INSTANTIATE(T)                                            \
  template void ReflectEachRow(const Reflections<T>&, const Block<T>&);    \
  template void FormColumnsAsRows(const Reflections<T>&, const Block<T>&); \
  template Reflections<T> ReduceToTriangle(const Block<T>&, double*);      \
  template Reflections<T> ReduceToTridiagonal(const Block<T>&, double*,    \
                                              double*);                    \
  template BidiagonalBases<T> ReduceToBidiagonal(                          \
      const Block<T>&, const Block<T>&, double*, double*)
// NOLINTEND(bugprone-macro-parentheses)
TAPEFLOW_INSTANTIATE(float);
TAPEFLOW_INSTANTIATE(double);
#undef TAPEFLOW_INSTANTIATE

}  // namespace tapeflow::internal::cpu
