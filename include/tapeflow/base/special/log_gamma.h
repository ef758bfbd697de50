// Sums of logarithms of gamma functions, in forms that do not cancel.

#ifndef TAPEFLOW_BASE_SPECIAL_LOG_GAMMA_H_
#define TAPEFLOW_BASE_SPECIAL_LOG_GAMMA_H_

#include <cmath>
#include <numbers>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special/elementary.h"
#include "tapeflow/base/special/series.h"
#include "tapeflow/base/special/taylor.h"
#include "tapeflow/base/special_values.h"

namespace tapeflow::internal::special {

// std::lgamma writes the sign to a global, which threads would race on.
inline double LogGamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}
inline long double LogGamma(long double x) {
  int sign = 0;
  return lgammal_r(x, &sign);
}
template <Series T>
T LogGamma(const T& x) {
  return Compose(x, LogGamma(Value(x)), [&](int n) {
    return PolygammaValue(n - 1, Value(x)) / Factorial(n);
  });
}

// log Γ(1 + x). Near 0 it makes up for the rounding of 1 + x.
template <class T>
T LogFactorial(const T& x) {
  const T y = LogGamma(1 + x);
  const double v = Value(x);
  return v < 0.25 ? y - std::numbers::egamma * RoundingOfSum(1, v) : y;
}

// From here on, the eight terms below make Stirling's series exact to rounding.
inline constexpr double kStirlingStart = 10;
inline constexpr double kStirlingSeries[] = {
    1.0 / 12,   -1.0 / 360,      1.0 / 1260, -1.0 / 1680,
    1.0 / 1188, -691.0 / 360360, 1.0 / 156,  -3617.0 / 122400};

// log Γ(x) less (x - ½) log x - x + ½ log 2π, for x ≥ kStirlingStart.
template <class T>
T StirlingRemainder(const T& x) {
  const T inverse = 1 / x;
  return inverse * Polynomial(inverse * inverse, kStirlingSeries);
}

// log Γ(a + h) - log Γ(a), for a > 0 and h ≥ 0, accurate for a small h too. If
// a is below 1, h must not be above it.
template <class T>
T LogRising(T a, const T& h) {
  // At a tiny a the two logarithms are large, and so would cancel.
  if (Value(a) > 1e-3 && Value(a) < kStirlingStart && Value(h) > Value(a) / 16)
    return LogGamma(a + h) - LogGamma(a);
  // Γ(a + 1) = a Γ(a) moves a up. This is the product of the 1 + h / a, less 1.
  T excess = 0;
  for (; Value(a) < kStirlingStart; a = a + 1)
    excess = excess + h / a * (1 + excess);
  // The remainders differ by terms in uⁿ - vⁿ, each a multiple of u - v.
  const T u = 1 / a;
  const T v = 1 / (a + h);
  T multiple = 1;
  T power = v * (u + v);
  T remainder = 0;
  for (const double coefficient : kStirlingSeries) {
    remainder = remainder + coefficient * multiple;
    multiple = multiple * (u * u) + power;
    power = power * (v * v);
  }
  return (a - 0.5) * log1p(h / a) + h * (log(a + h) - 1 - u * v * remainder) -
         log1p(excess);
}

// log B(a, b), for a and b that are not negative.
template <class T>
T Lbeta(const T& a, const T& b) {
  if (!IsNonnegative(Value(a)) || !IsNonnegative(Value(b))) return ieee::Nan();
  const bool is_ascending = Value(a) < Value(b);
  const T& p = is_ascending ? a : b;
  const T& q = is_ascending ? b : a;
  if (Value(q) == 0) return LogGamma(p) + LogGamma(q);
  if (ieee::IsInfinite(Value(q))) {
    // B is Γ(p) q⁻ᵖ in the limit.
    const double limit = Value(p) == 0 ? ieee::Infinity() : -ieee::Infinity();
    if constexpr (Series<T>) return WithValue(LogGamma(p) - p * log(q), limit);
    return limit;
  }
  if (Value(p) < kStirlingStart) return LogGamma(p) - LogRising(q, p);
  constexpr double kHalfLogTwoPi = 0.9189385332046728;
  return kHalfLogTwoPi - 0.5 * log(p) - p * log1p(q / p) -
         (q - 0.5) * log1p(p / q) +
         (StirlingRemainder(p) + StirlingRemainder(q) -
          StirlingRemainder(p + q));
}

}  // namespace tapeflow::internal::special

#endif  // TAPEFLOW_BASE_SPECIAL_LOG_GAMMA_H_
