// What a run of either minimiser is told of its function, and what it gives.

#ifndef TAPEFLOW_OPTIM_FLAT_RUN_H_
#define TAPEFLOW_OPTIM_FLAT_RUN_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <exception>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/base/flat_vector.h"
#include "tapeflow/optim/solver_options.h"
#include "tapeflow/scalar/active.h"

namespace tapeflow::internal::flat {

using Solution = optim::Solution<Vector>;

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

  // A relative change that the last few roundings may hide.
  double rounding() const { return 16 * epsilon; }

  double epsilon = kEpsilon;
  std::vector<std::pair<size_t, size_t>> float_ranges = {};
};

// The function at `x`.
struct Point {
  Vector x;
  Vector gradient;
  double value = 0;
  bool finite = false;
};

// Which failures of the function a run survives, as it does a NaN.
struct Attempts {
  enum Kind {
    // None, since a failure at the start is a mistake.
    kStart,
    // At the end of a step, an Error of tapeflow's that the values can cause: a
    // matrix that is not positive definite, or a solver that fails.
    kTrial,
    // Any exception. A *probe* is a point that is tried only to check or to
    // polish a result, and must not cost the user that result.
    kProbe,
  };

  // Calls `evaluate`, and gives whether it returned.
  template <class Evaluate>
  bool Try(const Evaluate& evaluate) {
    try {
      evaluate();
      return true;
    } catch (const scalar::MixingError&) {
      throw;
    } catch (const Error& error) {
      if (kind == kStart || (kind == kTrial && !DependsOnValues(error.code())))
        throw;
      last_error = error.what();
    } catch (const std::exception& error) {
      if (kind != kProbe) throw;
      last_error = error.what();
    }
    return false;
  }

  static bool DependsOnValues(ErrorCode code) {
    return code == ErrorCode::kInvalidArgument ||
           code == ErrorCode::kFailedPrecondition ||
           code == ErrorCode::kResourceExhausted ||
           code == ErrorCode::kOutOfRange;
  }

  Kind kind = kStart;
  std::string last_error;
};

// Whether any unknown differs by more than `fraction` of its size.
inline bool Differ(const Vector& a, const Vector& b, double fraction) {
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::abs(a[i] - b[i]) > fraction * std::abs(b[i])) return true;
  }
  return false;
}

// The sizes that the unknowns have had, which are all that is known of the
// scale of one that ends near zero, and whether each has had a slope.
class Extents {
 public:
  Extents() = default;
  explicit Extents(const Vector& start)
      : largest_(start.size()),
        recent_(start.size()),
        had_slope_(start.size()) {
    Include(start, Vector(start.size()));
    // A start of zero tells nothing.
    for (double& size : largest_) size = size > 0 ? size : 1;
  }

  double operator[](size_t i) const { return largest_[i]; }

  bool had_slope(size_t i) const { return had_slope_[i]; }

  void Include(const Vector& x, const Vector& gradient) {
    for (size_t i = 0; i < x.size(); ++i) {
      if (gradient[i] != 0) had_slope_[i] = true;
      largest_[i] = std::max(largest_[i], std::abs(x[i]));
      recent_[i] = std::max(recent_[i], std::abs(x[i]));
    }
  }

  // An unknown that tends to zero never settles relative to its own size. If a
  // step from `before` to `x` moved only unknowns that have shrunk by many
  // orders, this gives `x` with those at zero, for the caller to try. They must
  // shrink as much again before it is offered once more.
  std::optional<Vector> Limit(const Vector& before, const Vector& x,
                              const Precision& precision) {
    const double tiny = std::cbrt(precision.epsilon * precision.epsilon);
    const auto has_vanished = [&](size_t i) {
      return std::abs(x[i]) <= tiny * recent_[i];
    };
    for (size_t i = 0; i < x.size(); ++i) {
      if (!has_vanished(i) &&
          std::abs(x[i] - before[i]) > tiny * std::abs(x[i]))
        return std::nullopt;
    }
    Vector limit = x;
    for (size_t i = 0; i < x.size(); ++i) {
      if (!has_vanished(i)) continue;
      recent_[i] = std::abs(x[i]);
      limit[i] = 0;
    }
    if (limit == x) return std::nullopt;
    return limit;
  }

 private:
  Vector largest_;
  Vector recent_;
  std::vector<bool> had_slope_;
};

// How many steps may try to get below a saddle.
inline constexpr int kSaddleSteps = 20;

// A value of unknown i that is near `x`.
inline double Nearby(size_t i, double x, const Extents& extents) {
  return x + 1e-2 * Irregular(i) * (x != 0 ? x : extents[i]);
}

// A point near `x` that has none of its symmetries.
inline Vector Nearby(Vector x, const Extents& extents) {
  for (size_t i = 0; i < x.size(); ++i) x[i] = Nearby(i, x[i], extents);
  return x;
}

// Descent keeps any symmetry of the start, and so can end on a saddle that no
// single axis leads down from. The sign of that is an unknown that is exactly
// zero, or two that are equal. If so, this gives a point nearby without it.
inline std::optional<Vector> WithoutSymmetry(Vector x, const Extents& extents,
                                             const Precision& precision) {
  Vector sizes = {0};
  for (const double element : x) sizes.push_back(std::abs(element));
  std::ranges::sort(sizes);
  const auto are_equal = [&](double a, double b) {
    return b - a <= precision.noise() * b;
  };
  if (std::ranges::adjacent_find(sizes, are_equal) == sizes.end())
    return std::nullopt;
  return Nearby(std::move(x), extents);
}

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_RUN_H_
