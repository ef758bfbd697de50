// Arithmetic on vectors of doubles, for the algorithms of optim/ and solve/,
// which know nothing of trees or engines.

#ifndef TAPEFLOW_BASE_FLAT_VECTOR_H_
#define TAPEFLOW_BASE_FLAT_VECTOR_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <vector>

namespace tapeflow::internal::flat {

using Vector = std::vector<double>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

// Four sums, so that each addition need not wait for the last.
inline double Dot(const double* a, const double* b, size_t size) {
  std::array<double, 4> sums = {};
  size_t i = 0;
  for (; i + 4 <= size; i += 4) {
    sums[0] += a[i] * b[i];
    sums[1] += a[i + 1] * b[i + 1];
    sums[2] += a[i + 2] * b[i + 2];
    sums[3] += a[i + 3] * b[i + 3];
  }
  for (; i < size; ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

inline double Dot(const Vector& a, const Vector& b) {
  return Dot(a.data(), b.data(), a.size());
}

// y += factor x.
inline void AddMultiple(double factor, const double* x, double* y,
                        size_t size) {
  for (size_t i = 0; i < size; ++i) y[i] += factor * x[i];
}

inline void AddMultiple(double factor, const Vector& x, Vector& y) {
  AddMultiple(factor, x.data(), y.data(), x.size());
}

// The largest magnitude, or NaN if any element is.
inline double MaxNorm(const double* x, size_t size) {
  double largest = 0;
  for (size_t i = 0; i < size; ++i) {
    if (std::isnan(x[i])) return x[i];
    largest = std::max(largest, std::abs(x[i]));
  }
  return largest;
}

inline double MaxNorm(const Vector& x) { return MaxNorm(x.data(), x.size()); }

inline bool AllFinite(const Vector& x) { return std::isfinite(MaxNorm(x)); }

// The Euclidean norm, even where the squares overflow or underflow.
inline double Norm(const Vector& x) {
  double sum = Dot(x, x);
  if (sum > 1e-280 && sum < kInfinity) return std::sqrt(sum);
  const double largest = MaxNorm(x);
  if (largest == 0 || !std::isfinite(largest)) return largest;
  sum = 0;
  for (const double element : x)
    sum += (element / largest) * (element / largest);
  return largest * std::sqrt(sum);
}

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_BASE_FLAT_VECTOR_H_
