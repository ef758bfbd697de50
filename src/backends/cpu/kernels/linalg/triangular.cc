#include "src/backends/cpu/kernels/linalg/triangular.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "src/backends/cpu/runtime/thread_pool.h"

namespace tapeflow::internal::cpu {
namespace {

// The most columns that LU eliminates without a matrix product.
constexpr int64_t kLuPanelWidth = 16;

template <class T>
void SubstituteUnblocked(const Block<T>& t, TriangleShape shape,
                         const Block<T>& b) {
  // Enough to repay a thread, and a whole number of strips of any vectors.
  constexpr int64_t kColumnGrain = 192;
  const int64_t last = t.rows - 1;
  ParallelFor(b.columns, kColumnGrain, [&](int64_t j, int64_t end) {
    const auto substitute = LinalgLoopsOf<T>().substitute;
    if (shape.lower) {
      substitute(t.rows, end - j, {t.data, t.stride, t.step},
                 shape.unit_diagonal, &b(0, j), b.stride);
    } else {  // Read backward, an upper triangle is a lower one.
      substitute(t.rows, end - j, {&t(last, last), -t.stride, -t.step},
                 shape.unit_diagonal, &b(last, j), -b.stride);
    }
  });
}

// The upper triangle of s starts as gᵀ / 2. The blocks of s l = g / 2 give s₂₂
// first, then s₁₂, and then what is left of g₁₁ for s₁₁.
template <class T>
void SolveForSymmetric(const Block<T>& l, const Block<T>& s) {
  const int64_t n = l.rows;
  if (n <= kMaxTinyOrder) {
    for (int64_t j = n - 1; j >= 0; --j) {
      for (int64_t i = n - 1; i >= j; --i) {
        T rest = s(j, i);
        for (int64_t k = j + 1; k < n; ++k) rest -= s(i, k) * l(k, j);
        s(i, j) = s(j, i) = rest / l(j, j);
      }
    }
    return;
  }
  const int64_t h = CutInHalf(n);
  const Block<T> l11 = l.Part(0, 0, h, h);
  const Block<T> l21t = l.Part(h, 0, n - h, h).Transposed();
  const Block<T> s11 = s.Part(0, 0, h, h);
  const Block<T> s12 = s.Part(0, h, h, n - h);
  const Block<T> s21 = s.Part(h, 0, n - h, h);
  SolveForSymmetric(l.From(h, h), s.From(h, h));
  MultiplyBlocks(l21t, s.From(h, h), s12, kSubtractProduct);
  SubstituteInPlace(l11.Transposed(), {.lower = false}, s12);
  CopyBlock(s12.Transposed(), s21);
  MultiplyTriangle(l21t, s21, s11, /*lower=*/false, kSubtractProduct);
  SolveForSymmetric(l11, s11);
}

}  // namespace

template <class T>
void SubstituteInPlace(const Block<T>& t, TriangleShape shape,
                       const Block<T>& b) {
  const int64_t n = t.rows;
  if (n == 0) return;
  if (n <= kMaxSubstitutionOrder) return SubstituteUnblocked(t, shape, b);
  const int64_t h = CutInHalf(n);
  // The half that needs nothing of the other goes first.
  const int64_t i = shape.lower ? 0 : h;
  const int64_t j = shape.lower ? h : 0;
  const Block<T> first = b.Rows(i, shape.lower ? h : n - h);
  const Block<T> second = b.Rows(j, n - first.rows);
  SubstituteInPlace(t.Part(i, i, first.rows, first.rows), shape, first);
  MultiplyBlocks(t.Part(j, i, second.rows, first.rows), first, second,
                 kSubtractProduct);
  SubstituteInPlace(t.Part(j, j, second.rows, second.rows), shape, second);
}

template <class T>
bool FactorCholesky(const Block<T>& a) {
  const int64_t n = a.rows;
  if (n <= kMaxCholeskyOrder)
    return LinalgLoopsOf<T>().cholesky(n, a.data, a.stride);
  const int64_t h = CutInHalf(n);
  const Block<T> u11 = a.Part(0, 0, h, h);
  const Block<T> u12 = a.Part(0, h, h, n - h);
  if (!FactorCholesky(u11)) return false;
  SubstituteInPlace(u11.Transposed(), {.lower = true}, u12);
  MultiplyTriangle(u12.Transposed(), u12, a.From(h, h), /*lower=*/false,
                   kSubtractProduct);
  return FactorCholesky(a.From(h, h));
}

template <class T>
void PullBackCholesky(const Block<T>& l, const Block<T>& g, const Block<T>& s) {
  LinalgLoopsOf<T>().mirror(Mirroring::kCopyLower, s.rows, g.data, s.data,
                            s.stride);
  for (int64_t i = 0; i < s.rows; ++i)
    LinalgLoopsOf<T>().scale(s.rows - i, T{0.5}, &s(i, i), &s(i, i));
  SolveForSymmetric(l, s);
}

template <class T>
LuFactors<T>::LuFactors(const Block<T>& a, const Block<T>& packed)
    : LuFactors(packed) {
  CopyBlock(a, lu_);
  FactorColumns(0, a.rows,
                Matrix<T>::Padded(std::min(a.rows, kLuPanelWidth), a.rows));
}

// A narrow panel is transposed, so that its columns fill the vectors.
template <class T>
void LuFactors<T>::FactorColumns(int64_t first, int64_t width,
                                 const Block<T>& panel) const {
  const Block<T> a = lu_.Part(first, first, lu_.rows - first, width);
  if (width <= kLuPanelWidth) {
    const Block<T> columns =
        panel.Part(0, panel.columns - a.rows, width, a.rows);
    std::array<int64_t, kLuPanelWidth> swaps = {};
    CopyBlock(a.Transposed(), columns);
    LinalgLoopsOf<T>().eliminate(a.rows, width, columns.data, columns.stride,
                                 swaps.data());
    for (int64_t k = 0; k < width; ++k) {
      pivots_[first + k] = static_cast<T>(first + swaps[k]);
      SwapRows(lu_, first + k);
    }
    CopyBlock(columns.Transposed(), a);
    return;
  }
  const int64_t h = CutInHalf(width);
  const Block<T> u12 = a.Part(0, h, h, width - h);
  FactorColumns(first, h, panel);
  SubstituteInPlace(a.Part(0, 0, h, h), {.lower = true, .unit_diagonal = true},
                    u12);
  MultiplyBlocks(a.Part(h, 0, a.rows - h, h), u12, a.From(h, h),
                 kSubtractProduct);
  FactorColumns(first + h, width - h, panel);
}

template <class T>
void LuFactors<T>::SwapRows(const Block<T>& b, int64_t step) const {
  const auto other = static_cast<int64_t>(pivots_[step]);
  if (other != step)
    LinalgLoopsOf<T>().swap(b.columns, b.Row(step), b.Row(other));
}

template <class T>
bool LuFactors<T>::IsFinite() const {
  for (int64_t k = 0; k < lu_.rows; ++k) {
    if (!std::isfinite(lu_(k, k))) return false;
  }
  return true;
}

template <class T>
bool LuFactors<T>::HasValidSwaps() const {
  return std::all_of(pivots_, pivots_ + lu_.rows, [&](T row) {
    return row >= 0 && row < static_cast<T>(lu_.rows);
  });
}

// The factors are exact for a matrix that is off by about ε |l| |u|. A change d
// moves pivot k by yᵀ d x, where yᵀ is row k of l⁻¹, and x is column k of u⁻¹
// times that pivot.
template <class T>
T LuFactors<T>::InheritedError(int64_t k) const {
  const Matrix<T> vectors(2, k + 1);
  T* const x = vectors.Row(0);
  T* const y = vectors.Row(1);
  x[k] = y[k] = 1;
  T error = 0;
  for (int64_t i = k - 1; i >= 0; --i) {
    T x_sum = 0, y_sum = 0, x_sizes = 0, y_sizes = 0;
    for (int64_t j = i + 1; j <= k; ++j) {
      x_sum += lu_(i, j) * x[j];
      y_sum += lu_(j, i) * y[j];
      x_sizes += std::abs(lu_(i, j) * x[j]);
      y_sizes += std::abs(lu_(j, i) * y[j]);
    }
    x[i] = -x_sum / lu_(i, i);
    y[i] = -y_sum;
    // One rounding is off by at most ε / 2.
    error += std::numeric_limits<T>::epsilon() / 2 *
             (x_sizes + std::abs(x_sum)) * (y_sizes + std::abs(y_sum));
  }
  return error;
}

// Pivot k is what is left after subtracting the products l[k, j] u[j, k], so
// their sizes bound its rounding error, whatever the units of rows and columns.
template <class T>
bool LuFactors<T>::IsNearlySingular() const {
  const T tolerance = PivotTolerance<T>(lu_.rows);
  const T doubtful = DoubtfulPivotShare<T>(lu_.rows);
  // No l exceeds 1, so most pivots pass by the largest u above them alone.
  T largest = 0;
  for (int64_t k = 0; k < lu_.rows; ++k) {
    const T pivot = std::abs(lu_(k, k));
    if (pivot <= doubtful * static_cast<T>(k) * largest) {
      T error = 0;
      for (int64_t j = 0; j < k; ++j)
        error += tolerance * std::abs(lu_(k, j) * lu_(j, k));
      if (pivot <= error || (pivot <= error * (doubtful / tolerance) &&
                             pivot <= InheritedError(k)))
        return true;
    }
    largest = std::max(largest, LargestOf(lu_.Part(k, k, 1, lu_.rows - k)));
  }
  return false;
}

// With p a = l u, a⁻¹ = u⁻¹ l⁻¹ p and a⁻ᵀ = pᵀ l⁻ᵀ u⁻ᵀ.
template <class T>
void LuFactors<T>::SolveInPlace(const Block<T>& b, bool transpose) const {
  const Block<T> both = transpose ? lu_.Transposed() : lu_;
  for (int64_t k = 0; !transpose && k < b.rows; ++k) SwapRows(b, k);
  SubstituteInPlace(both, {.lower = true, .unit_diagonal = !transpose}, b);
  SubstituteInPlace(both, {.lower = false, .unit_diagonal = transpose}, b);
  for (int64_t k = b.rows - 1; transpose && k >= 0; --k) SwapRows(b, k);
}

template <class T>
double LuFactors<T>::Determinant(int& exponent) const {
  exponent = 0;
  double fraction = 1;
  for (int64_t k = 0; k < lu_.rows; ++k) {
    if (lu_(k, k) == 0) return exponent = 0;
    if (pivots_[k] != static_cast<T>(k)) fraction = -fraction;
    int of_pivot = 0;
    int of_product = 0;
    fraction =
        std::frexp(fraction * std::frexp(lu_(k, k), &of_pivot), &of_product);
    exponent += of_pivot + of_product;
  }
  return fraction;
}

template void SubstituteInPlace(const Block<float>&, TriangleShape,
                                const Block<float>&);
template void SubstituteInPlace(const Block<double>&, TriangleShape,
                                const Block<double>&);
template bool FactorCholesky(const Block<float>&);
template bool FactorCholesky(const Block<double>&);
template void PullBackCholesky(const Block<float>&, const Block<float>&,
                               const Block<float>&);
template void PullBackCholesky(const Block<double>&, const Block<double>&,
                               const Block<double>&);
template class LuFactors<float>;
template class LuFactors<double>;

}  // namespace tapeflow::internal::cpu
