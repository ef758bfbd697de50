// The values on doubles of the elementwise ops that <cmath> has no function
// for. They are in the namespace of their ops, where ApplyOp finds them.

#ifndef TAPEFLOW_SCALAR_EVALUATE_ELEMENTWISE_H_
#define TAPEFLOW_SCALAR_EVALUATE_ELEMENTWISE_H_

#include <cmath>
#include <numbers>

#include "tapeflow/base/elementwise.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special/error_function.h"
#include "tapeflow/base/special_values.h"
#include "tapeflow/base/zero_rule.h"

namespace tapeflow::internal::formula {

inline double Evaluate(Square /*op*/, double a) { return a * a; }
inline double Evaluate(Rsqrt /*op*/, double a) { return 1 / sqrt(a); }

inline double Evaluate(Sign /*op*/, double a) {
  return ieee::IsNan(a) ? a : sign(a);
}
inline double Evaluate(Floor /*op*/, double a) { return std::floor(a); }
inline double Evaluate(Ceil /*op*/, double a) { return std::ceil(a); }
inline double Evaluate(Trunc /*op*/, double a) { return std::trunc(a); }
inline double Evaluate(RoundHalfAway /*op*/, double a) { return std::round(a); }

// These pass NaN on.
inline double Evaluate(Maximum /*op*/, double a, double b) {
  return ieee::IsNan(a) || (!ieee::IsNan(b) && a > b) ? a : b;
}
inline double Evaluate(Minimum /*op*/, double a, double b) {
  return ieee::IsNan(a) || (!ieee::IsNan(b) && a < b) ? a : b;
}
inline double Evaluate(Clamp /*op*/, double a, double low, double high) {
  return Evaluate(Minimum{}, Evaluate(Maximum{}, a, low), high);
}
inline double Evaluate(Relu /*op*/, double a) {
  return Evaluate(Maximum{}, a, 0);
}

// Whether fmod's quotient, which left `rest`, is above the true one.
inline bool IsRoundedUp(double rest, double divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0);
}
inline double Evaluate(Mod /*op*/, double a, double b) {
  const double rest = std::fmod(a, b);
  return IsRoundedUp(rest, b) ? rest + b : std::copysign(rest, b);
}
// Not the floor of a / b, which may have been rounded up to a whole number.
inline double Evaluate(FloorDiv /*op*/, double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  const double whole = std::nearbyint((a - rest) / b);
  return std::copysign(IsRoundedUp(rest, b) ? whole - 1 : whole, a / b);
}

inline double Evaluate(LogAddExp /*op*/, double a, double b) {
  return Evaluate(Maximum{}, a, b) + std::log1p(a == b ? 1 : exp(-abs(a - b)));
}
inline double Evaluate(Softplus /*op*/, double a) {
  return Evaluate(LogAddExp{}, a, 0);
}
inline double Evaluate(LeakyRelu /*op*/, double a, double slope) {
  return a < 0 ? internal::ChainProduct(a, slope) : a;
}
inline double Evaluate(Silu /*op*/, double a) {
  return internal::ChainProduct(a, sigmoid(a));
}
inline double Evaluate(Gelu /*op*/, double a) {
  return internal::ChainProduct(a, special::NormalCdf(a));
}
inline double Evaluate(GeluTanh /*op*/, double a) {
  return internal::ChainProduct(
      a, sigmoid(a * (GeluTanh::kLinear + GeluTanh::kCubic * a * a)));
}

inline double Evaluate(NormalCdf /*op*/, double a) {
  return special::NormalCdf(a);
}
inline double Evaluate(LogNormalCdf /*op*/, double a) {
  return special::LogNormalCdf(a);
}
inline double Evaluate(InverseNormalCdf /*op*/, double p) {
  const double size =
      special::InverseErf(abs(2 * p - 1), 2 * (p < 0.5 ? p : 1 - p));
  return std::copysign(std::numbers::sqrt2 * size, p - 0.5);
}
inline double Evaluate(Sinc /*op*/, double a, double order) {
  return SincValue(static_cast<int>(order), a);
}

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_SCALAR_EVALUATE_ELEMENTWISE_H_
