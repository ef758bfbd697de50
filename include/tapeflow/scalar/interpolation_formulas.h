// The mathematics of Interp and CubicSpline. T is a scalar, or a tensor that
// holds many points or pieces at once.

#ifndef TAPEFLOW_SCALAR_INTERPOLATION_FORMULAS_H_
#define TAPEFLOW_SCALAR_INTERPOLATION_FORMULAS_H_

#include <cmath>
#include <cstdint>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/interpolation_options.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/scalar/evaluate.h"
#include "tapeflow/scalar/where.h"

namespace tapeflow::internal::interpolation {

// The ends of a periodic spline may differ by this many roundings of its
// largest value, as sin 0 and sin 2π do.
inline constexpr double kPeriodicRoundings = 64;

template <class Count>
void CheckCounts(const char* who, Count knots, Count values, int least) {
  if (knots != values) {
    ThrowError(ErrorCode::kInvalidArgument, who,
               "needs a value for each knot, got ", knots, " knots and ",
               values, " values");
  }
  CheckAtLeast(who, "the number of knots", knots, least);
}

template <class Double>
Double CheckedPeriod(Double period) {
  if (ieee::IsFinite(period) && period != 0) return std::fabs(period);
  ThrowError(ErrorCode::kInvalidArgument, "Interp",
             "the period must be finite and not 0, got ", period);
}

// A knot, and the curve's value and slope there. Only a cubic has the slope.
template <class T>
struct Node {
  T x;
  T y;
  T slope = {};
};

// `x` modulo a positive period.
template <class T, class Period>
T Modulo(const T& x, const Period& period) {
  using std::fmod;
  const T rest = fmod(x, period);
  return Where(rest < 0, rest + period, rest);
}

// The point a share `u` of the way from `a` to `b`.
template <class T>
T Between(const T& a, const T& b, const T& u) {
  using std::isfinite;
  const auto weigh = [](const T& weight, const T& value) {
    if constexpr (scalar::ScalarType<T>) {
      return scalar::ChainTimes(weight, value);
    } else {
      return ChainMul(weight, value);
    }
  };
  // Starting from the nearer end makes both ends exact. An end that is not
  // finite must still leave the other alone, so it gets a weight of 0 there.
  const T rise = b - a;
  return Where(isfinite(rise), Where(u < 0.5, a + u * rise, b - (1 - u) * rise),
               weigh(1 - u, a) + weigh(u, b));
}

template <class T>
T LineAt(const T& x, const Node<T>& a, const Node<T>& b) {
  return Between<T>(a.y, b.y, (x - a.x) / (b.x - a.x));
}

// `inside`, or Interp's result beyond the first and the last node.
template <class T>
T WithFlatEnds(const T& x, const T& inside, const Node<T>& first,
               const Node<T>& last, const InterpOptions& options) {
  const T y = options.left ? Where(x < first.x, *options.left, inside)
                           : Where(x < first.x, first.y, inside);
  return options.right ? Where(x > last.x, *options.right, y)
                       : Where(x > last.x, last.y, y);
}

// Derivative `order` of the cubic with the values and slopes of two nodes. It
// is their chord, and a correction for how their slopes depart from its own.
template <class T>
T CubicAt(const T& x, const Node<T>& a, const Node<T>& b, int order) {
  using std::isnan;
  const T width = b.x - a.x;
  const T u = (x - a.x) / width;
  const T chord = (b.y - a.y) / width;
  const T lead = a.slope - chord;
  const T both = lead + (b.slope - chord);
  if (order == 0)
    return Between(a.y, b.y, u) + width * u * (1 - u) * (lead - u * both);
  if (order == 1) return a.slope + u * (3 * u * both - 2 * (lead + both));
  if (order == 2) return (6 * u * both - 2 * (lead + both)) / width;
  return Where(isnan(x), x, order == 3 ? 6 * both / width / width : 0 * both);
}

// The point within the knots that stands for `x`, or `x` if it extrapolates.
template <class T>
T PointFor(const T& x, const T& first, const T& last, SplineOptions options) {
  if (!options.extrapolate) {
    // A product makes the derivatives NaN too.
    const T one = 0 * first + 1;
    return x * Where(x < first, ieee::Nan(), Where(x > last, ieee::Nan(), one));
  }
  if (options.ends != SplineEnds::kPeriodic) return x;
  const T wrapped = first + Modulo<T>(x - first, last - first);
  return Where(x < first, wrapped, Where(x < last, x, wrapped));
}

// The span between two knots, and the slope of the chord across it.
template <class T>
struct Span {
  T width;
  T chord;
};

// One of the equations for the slopes s at the knots:
//   lower s[i - 1] + diagonal s[i] + upper s[i + 1] = right.
template <class T>
struct Equation {
  T lower;
  T diagonal;
  T upper;
  T right;

  // The same condition at the other end.
  Equation Mirrored() const { return {upper, diagonal, lower, right}; }
};

// The second derivative is continuous at the knot between two spans.
template <class T>
Equation<T> Smoothness(const Span<T>& a, const Span<T>& b) {
  return {b.width, 2 * (a.width + b.width), a.width,
          3 * (b.width * a.chord + a.width * b.chord)};
}

// The equation at the first of `count` knots. `end` is the span beside it and
// `next` the one after, if there is one. Only a clamped end reads `slope`.
template <class T>
Equation<T> EndCondition(SplineEnds ends, int64_t count, const Span<T>& end,
                         const Span<T>& next, const T& slope) {
  const T zero = 0 * end.width;
  const T one = zero + 1;
  if (ends == SplineEnds::kClamped) return {zero, one, zero, slope};
  if (ends == SplineEnds::kNatural) return {zero, 2 * one, one, 3 * end.chord};
  // With too few knots to leave one out, the spline is a line or a parabola.
  if (count == 2) return {zero, one, zero, end.chord};
  if (count == 3) return {zero, one, one, 2 * end.chord};
  const T share = end.width / (end.width + next.width);
  return {
      zero, next.width, end.width + next.width,
      (2 + share) * next.width * end.chord + share * end.width * next.chord};
}

// A periodic spline's slopes are p + σ q. Here p has its values and end slopes
// of 0, and q has values of 0 and end slopes of 1. This gives the σ that meets
// the equation of the joined ends, from the knots before and after them.
template <class T>
T SlopeAtJoin(const Equation<T>& join, const T& p_before, const T& p_after,
              const T& q_before, const T& q_after) {
  return (join.right - join.lower * p_before - join.upper * p_after) /
         (join.diagonal + join.lower * q_before + join.upper * q_after);
}

}  // namespace tapeflow::internal::interpolation

#endif  // TAPEFLOW_SCALAR_INTERPOLATION_FORMULAS_H_
