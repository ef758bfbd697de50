// What the solvers share. They work on flat vectors of doubles, and know
// nothing of trees or engines.

#ifndef TAPEFLOW_OPTIM_FLAT_VECTORS_H_
#define TAPEFLOW_OPTIM_FLAT_VECTORS_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow::internal::flat {

using Vector = std::vector<double>;
using Solution = optim::Solution<Vector>;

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

// NaN if any element is.
inline double MaxAbs(const Vector& x) {
  double largest = 0;
  for (const double element : x) {
    if (std::isnan(element)) return element;
    largest = std::max(largest, std::abs(element));
  }
  return largest;
}

inline bool AllFinite(const Vector& x) { return std::isfinite(MaxAbs(x)); }

// The Euclidean norm, even where the squares overflow or underflow.
inline double Norm(const Vector& x) {
  double sum = Dot(x, x);
  if (sum > 1e-280 && sum < kInfinity) return std::sqrt(sum);
  const double largest = MaxAbs(x);
  if (largest == 0 || !std::isfinite(largest)) return largest;
  sum = 0;
  for (const double element : x)
    sum += (element / largest) * (element / largest);
  return largest * std::sqrt(sum);
}

// How finely a function takes its argument and gives its result.
struct Precision {
  // Makes `x` the point that the function will really see.
  void Round(Vector& x) const {
    for (const auto& [first, last] : float_ranges) {
      for (size_t i = first; i < last; ++i) x[i] = static_cast<float>(x[i]);
    }
  }

  // A relative change that the function's accumulated rounding may hide.
  double noise() const { return std::sqrt(epsilon); }

  double epsilon = kEpsilon;
  std::vector<std::pair<size_t, size_t>> float_ranges = {};
};

inline std::string Text(double number) {
  std::array<char, 32> text = {};
  std::snprintf(text.data(), text.size(), "%.15g", number);
  return text.data();
}

template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  std::string message;
  (message.append(parts), ...);
  throw Error(ErrorCode::kInvalidArgument, message);
}

inline void CheckAtLeast(const char* who, const char* option, double value,
                         double least) {
  if (value >= least) return;
  Refuse(who, ": ", option, " is ", Text(value), ", and must be at least ",
         Text(least));
}

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_VECTORS_H_
