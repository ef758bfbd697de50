// Arithmetic on vectors of doubles, for the algorithms of optim/ and solve/,
// which know nothing of trees or tensors.

#ifndef TAPEFLOW_BASE_FLAT_VECTOR_H_
#define TAPEFLOW_BASE_FLAT_VECTOR_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <vector>

#include "tapeflow/base/float_class.h"

namespace tapeflow::internal::flat {

using Vector = std::vector<double>;

// A stand-in for infinity, which -ffast-math does not let a program name.
inline constexpr double kHuge = std::numeric_limits<double>::max();
inline constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

// It keeps four partial sums, so that each addition need not wait for the last.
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

inline bool AllFinite(const double* x, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    if (!ieee::IsFinite(x[i])) return false;
  }
  return true;
}

inline bool AllFinite(const Vector& x) { return AllFinite(x.data(), x.size()); }

// The largest magnitude, or NaN if any element is.
inline double MaxNorm(const double* x, size_t size) {
  double largest = 0;
  for (size_t i = 0; i < size; ++i) {
    if (ieee::IsNan(x[i])) return x[i];
    largest = std::max(largest, std::abs(x[i]));
  }
  return largest;
}

inline double MaxNorm(const Vector& x) { return MaxNorm(x.data(), x.size()); }

// A factor from 1/2 to 1 for element i. A perturbation by these is unlikely to
// share any symmetry of the function that it probes.
inline double Irregular(size_t i) {
  const double turns = 0.6180339887498949 * static_cast<double>(i + 1);
  return 1 - (turns - std::floor(turns)) / 2;
}

// The Euclidean norm, even where the squares overflow or underflow.
inline double Norm(const Vector& x) {
  double sum = Dot(x, x);
  if (ieee::IsFinite(sum) && sum > 1e-280) return std::sqrt(sum);
  const double largest = MaxNorm(x);
  if (!ieee::IsFinite(largest) || largest == 0) return largest;
  sum = 0;
  for (const double element : x) {
    // As a volatile, the quotient is formed first even under -ffast-math.
    const volatile double ratio = element / largest;
    sum += ratio * ratio;
  }
  return largest * std::sqrt(sum);
}

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_BASE_FLAT_VECTOR_H_
