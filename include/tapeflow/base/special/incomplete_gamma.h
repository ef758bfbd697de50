// The regularised incomplete gamma functions P(a, x) and Q(a, x) = 1 - P(a, x).

#ifndef TAPEFLOW_BASE_SPECIAL_INCOMPLETE_GAMMA_H_
#define TAPEFLOW_BASE_SPECIAL_INCOMPLETE_GAMMA_H_

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special/elementary.h"
#include "tapeflow/base/special/log_gamma.h"
#include "tapeflow/base/special/series.h"
#include "tapeflow/base/special/tail.h"
#include "tapeflow/base/special/taylor.h"

namespace tapeflow::internal::special {

// Where a and x are both 0, or both ∞, the limit depends on the path.
inline bool IsInGammaDomain(double a, double x) {
  return IsNonnegative(a) && IsNonnegative(x) &&
         (a != x || (a > 0 && ieee::IsFinite(a)));
}

// xᵃ⁻¹ exp(-x) / Γ(a), the slope of P in x.
template <class T>
T GammaDensity(const T& a, const T& x) {
  if (!IsInGammaDomain(Value(a), Value(x))) return ieee::Nan();
  if (ieee::IsInfinite(Value(a)) || ieee::IsInfinite(Value(x))) return 0;
  if (Value(x) < 1) return Power(x, a - 1) * (a * exp(-x - LogFactorial(a)));
  return exp(LogPoisson(a, Value(x), log(x), x - a)) * (a / x);
}

template <class T>
Tail<T> GammaTail(const T& a, const T& x) {
  const bool is_upper = Value(x) >= Value(a);
  if (ieee::IsInfinite(Value(a)) || ieee::IsInfinite(Value(x))) {
    return {is_upper, WithValue(a * log(x) - x - LogGamma(is_upper ? a : a + 1),
                                -ieee::Infinity())};
  }
  if (Value(a) < 2 && Value(x) < 2) {
    // P = xᵃ (1 + a Σ (-x)ⁿ / (n! (a + n))) / a!. Every term of its logarithm
    // vanishes with a, as Q does.
    T power = 1;
    const T series = SumSeries(T(0), [&](double n) {
      power = power * x * (-1 / n);
      return power / (a + n);
    });
    return {false, a * log(x) - LogFactorial(a) + log1p(a * series)};
  }
  const T distance = is_upper ? x - a : a - x;
  if (IsCentral(Value(a), Value(distance) / sqrt(Value(a)))) {
    const T unit = 1 / sqrt(a);
    return CentralTail<T>(is_upper, distance * unit, is_upper ? unit : 0,
                          is_upper ? 0 : unit, -StirlingRemainder(a));
  }
  const T exponent = LogPoisson(a, Value(x), log(x), x - a);
  if (is_upper) {
    // Legendre's continued fraction.
    return {true, exponent, a, ContinuedFraction(distance + 1, [&](double n) {
              return Fraction<T>{n * (a - n), distance + (2 * n + 1)};
            })};
  }
  // That of the incomplete beta function, as its b grows.
  return {false, exponent, a,
          ContinuedFraction(a / (a + 1) * (distance + 1), [&](double n) {
            const T share = x / (a + (2 * n - 1));
            return Fraction<T>{
                (a + (n - 1)) * share * (n * share),
                n + n * share +
                    (a + n) / (a + (2 * n + 1)) * (distance + (2 * n + 1))};
          })};
}

// Q if `is_upper` and otherwise P, or the logarithm of that.
template <class T>
T IncompleteGamma(bool is_upper, bool is_log, const T& a, const T& x) {
  if (!IsInGammaDomain(Value(a), Value(x))) return ieee::Nan();
  const Tail<T> tail = GammaTail(a, x);
  if (!is_log) return ProbabilityOfSide(tail, is_upper);
  return LogProbabilityOfSide(tail, is_upper, x,
                              [&] { return GammaDensity(a, x); });
}

}  // namespace tapeflow::internal::special

#endif  // TAPEFLOW_BASE_SPECIAL_INCOMPLETE_GAMMA_H_
