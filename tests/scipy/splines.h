// The cases of make_splines.py, which tensors and scalars are both tested on.

#ifndef TAPEFLOW_TESTS_SCIPY_SPLINES_H_
#define TAPEFLOW_TESTS_SCIPY_SPLINES_H_

#include <cmath>
#include <cstdint>
#include <vector>

#include "tapeflow/base/interpolation_options.h"

namespace scipy_splines {

// The first four are those of SplineEnds, and the last three are for Interp.
enum class Kind : uint8_t {
  kNotAKnot,
  kNatural,
  kClamped,
  kPeriodic,
  kSloped,
  kLinear,
  kFilled,
  kWrapped,
};

inline constexpr double kFirstSlope = 0.7;
inline constexpr double kLastSlope = -1.3;

struct Case {
  std::vector<double> Knots() const {
    std::vector<double> knots(count);
    for (int i = 0; i < count; ++i) knots[i] = i + 0.45 * std::sin(2 * i);
    return knots;
  }
  std::vector<double> Values() const {
    std::vector<double> values(count);
    for (int i = 0; i < count; ++i) values[i] = std::cos(1 + i * i);
    if (kind == Kind::kPeriodic) values.back() = values.front();
    return values;
  }
  std::vector<double> Points() const {
    const std::vector<double> knots = Knots();
    return {-0.6, 0.7 * knots.back(), knots[count / 2], knots.back() + 0.3};
  }

  bool is_spline() const { return kind < Kind::kLinear; }
  tapeflow::InterpOptions OptionsOfInterp() const {
    if (kind == Kind::kFilled) return {.left = -5, .right = 6};
    if (kind == Kind::kWrapped) return {.period = 1.7};
    return {};
  }
  template <class T, class List>
  tapeflow::CubicSpline<T> Spline(const List& knots, const List& values) const {
    if (kind == Kind::kSloped) return {knots, values, kFirstSlope, kLastSlope};
    return {knots, values, {.ends = static_cast<tapeflow::SplineEnds>(kind)}};
  }

  Kind kind;
  int count;
  // At each point; for a spline, its derivatives of orders 0 to 3 in turn.
  std::vector<double> expected;
};

inline std::vector<Case> Cases() {
  using enum Kind;
  return {
#include "tests/scipy/splines.inc"
  };
}

}  // namespace scipy_splines

#endif  // TAPEFLOW_TESTS_SCIPY_SPLINES_H_
