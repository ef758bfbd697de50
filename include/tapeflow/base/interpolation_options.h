// The options of Interp and CubicSpline, on scalars and on tensors.

#ifndef TAPEFLOW_BASE_INTERPOLATION_OPTIONS_H_
#define TAPEFLOW_BASE_INTERPOLATION_OPTIONS_H_

#include <cstdint>
#include <optional>

namespace tapeflow {

// For example Interp(x, knots, values, {.left = 0, .right = 0}).
struct InterpOptions {
  // The results below the first knot and above the last. By default they are
  // the values at those knots.
  std::optional<double> left = {};
  std::optional<double> right = {};
  // Takes the points and the knots modulo this, as for angles. The knots may
  // then be in any order, and `left` and `right` are not used.
  std::optional<double> period = {};
};

// The two conditions that, with its values, determine a cubic spline.
enum class SplineEnds : uint8_t {
  kNotAKnot,  // The first two pieces are one cubic, and so are the last two.
  kNatural,   // The second derivative is 0 at both ends.
  kClamped,   // The slope is 0 at both ends.
  kPeriodic,  // The ends have the same value, slope and second derivative.
};

// For example CubicSpline(knots, values, {.ends = SplineEnds::kNatural}).
struct SplineOptions {
  SplineEnds ends = SplineEnds::kNotAKnot;
  // Beyond the knots the end pieces go on, or a periodic spline repeats.
  // Without this the result is NaN there.
  bool extrapolate = true;
};

// A spline class for each scalar type, and for Tensor.
template <class T>
class CubicSpline;

}  // namespace tapeflow

#endif  // TAPEFLOW_BASE_INTERPOLATION_OPTIONS_H_
