// The regularised incomplete beta function Iₓ(a, b). Throughout, y is 1 - x,
// and the upper tail is the lower one with a and b, and x and y, exchanged.

#ifndef TAPEFLOW_BASE_SPECIAL_INCOMPLETE_BETA_H_
#define TAPEFLOW_BASE_SPECIAL_INCOMPLETE_BETA_H_

#include <cmath>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special/elementary.h"
#include "tapeflow/base/special/log_gamma.h"
#include "tapeflow/base/special/series.h"
#include "tapeflow/base/special/tail.h"
#include "tapeflow/base/special/taylor.h"

namespace tapeflow::internal::special {

// A parameter of 0 or ∞ puts all the weight at one end. The limit depends on
// the path if x is at that end, or if both parameters are 0 or both ∞.
inline bool IsInBetaDomain(double a, double b, double x) {
  if (!IsNonnegative(a) || !IsNonnegative(b) || !IsNonnegative(x) || x > 1)
    return false;
  const bool is_all_at_0 = a == 0 || ieee::IsInfinite(b);
  const bool is_all_at_1 = b == 0 || ieee::IsInfinite(a);
  return !(is_all_at_0 && (is_all_at_1 || x == 0)) && !(is_all_at_1 && x == 1);
}

// The arguments, with what depends on the digits that 1 - x loses.
template <class T>
struct BetaPoint {
  static BetaPoint At(const T& a, const T& b, const T& x) {
    const double high = Rounded(Value(a) + Value(b));
    const double low = RoundingOfSum(std::fmax(Value(a), Value(b)),
                                     std::fmin(Value(a), Value(b)));
    const double shortfall =
        std::fma(-low, Value(x), std::fma(-high, Value(x), Value(a)));
    return {a,
            b,
            x,
            1 - x,
            log(x),
            log1p(-x),
            WithValue(a * (1 - x) - b * x, shortfall)};
  }

  BetaPoint Mirrored() const { return {b, a, y, x, log_y, log_x, -shortfall}; }

  // a b / (a + b).
  T Variance() const {
    return Value(a) < Value(b) ? a / (1 + a / b) : b / (1 + b / a);
  }

  // log(xᵃ yᵇ (a + b)! / (a! b!)), which is a quotient of Poisson
  // probabilities.
  T LogBinomial() const {
    const T n = a + b;
    if (Value(a) < kStirlingStart && Value(b) < kStirlingStart) {
      return a * log_x + b * log_y +
             (LogFactorial(n) - LogFactorial(a) - LogFactorial(b));
    }
    const T log_n = log(n);
    const auto poisson = [&](const T& k, const T& share, const T& log_share,
                             const T& excess) {
      const double mean = Value(n) * Value(share);
      T log_mean = log_n + log_share;
      if (std::isnormal(mean)) log_mean = WithValue(log_mean, log(mean));
      return LogPoisson(k, mean, log_mean, excess);
    };
    return poisson(a, x, log_x, -shortfall) + poisson(b, y, log_y, shortfall) +
           0.5 * (log_n + log(2 * kPi)) + StirlingRemainder(n);
  }

  T a, b, x, y, log_x, log_y;
  T shortfall;  // a - (a + b) x, which is positive below the mean.
};

// xᵃ⁻¹ yᵇ⁻¹ / B(a, b), the slope of I in x.
template <class T>
T BetaDensity(const T& a, const T& b, const T& x) {
  if (!IsInBetaDomain(Value(a), Value(b), Value(x))) return ieee::Nan();
  if (ieee::IsInfinite(Value(a)) || ieee::IsInfinite(Value(b))) return 0;
  BetaPoint<T> p = BetaPoint<T>::At(a, b, x);
  if (Value(x) > 0.5) p = p.Mirrored();
  const double n = std::fmax(1, Value(a) + Value(b));
  if (n * Value(p.x) >= 1)
    return p.Variance() * exp(p.LogBinomial() - p.log_x - p.log_y);
  // Near an end, n x and the rest are both in range.
  return Power(n * p.x, p.a - 1) *
         (p.Variance() * exp((p.b - 1) * p.log_y - (p.a - 1) * log(n) +
                             LogRising(p.b + 1, p.a) - LogFactorial(p.a)));
}

template <class T>
Tail<T> BetaTail(const T& a, const T& b, const T& x) {
  if (ieee::IsInfinite(Value(a)) || ieee::IsInfinite(Value(b))) {
    const bool is_upper = ieee::IsInfinite(Value(b));
    const T exponent = is_upper ? b * log1p(-x) + a * log(b * x)
                                : a * log(x) + b * log(a * (1 - x));
    return {is_upper, WithValue(exponent, -ieee::Infinity())};
  }
  BetaPoint<T> p = BetaPoint<T>::At(a, b, x);
  // With a parameter below 1, the sides part at (a + 1) / (a + b + 2).
  const double size = std::fmin(Value(a), Value(b));
  const bool is_upper = Value(p.shortfall) < (size < 1 ? 2 * Value(x) - 1 : 0);
  if (is_upper) p = p.Mirrored();
  if (Value(p.a) < 1 && Value(p.b) > 0) {
    // I = xᵃ (1 + a Σ (1 - b)ₙ xⁿ / (n! (a + n))) / (a B(a, b)). Every term of
    // its logarithm vanishes with a, as 1 - I does.
    T power = 1;
    const T series = SumSeries(T(0), [&](double n) {
      power = power * ((n - p.b) * p.x * (1 / n));
      return power / (p.a + n);
    });
    const T exponent = p.a * p.log_x - LogFactorial(p.a) + log1p(p.a * series);
    if (Value(p.a) < Value(p.b))
      return {is_upper, exponent + LogRising(p.b, p.a)};
    // The factor b / (a + b) would be singular inside the logarithm.
    return {is_upper, exponent + LogRising(p.b + 1, p.a), p.b, p.a + p.b};
  }
  const T variance = p.Variance();
  if (IsCentral(size, Value(p.shortfall) / sqrt(Value(variance)))) {
    const T deviation = sqrt(variance);
    return CentralTail(
        is_upper, p.shortfall / deviation, deviation / p.b, deviation / p.a,
        StirlingRemainder(a + b) - StirlingRemainder(a) - StirlingRemainder(b));
  }
  // The even part of the usual continued fraction, as DiDonato and Morris give
  // it. With the shortfall as an input, nothing in it cancels.
  const T first = p.a / (p.a + 1) * (p.shortfall + 1);
  return {is_upper, p.LogBinomial(), variance,
          ContinuedFraction(first, [&](double n) {
            const T inverse = 1 / (p.a + (2 * n - 1));
            const T gain = n * ((p.b - n) * p.x * inverse);
            return Fraction<T>{(p.a + (n - 1)) * inverse *
                                   ((p.a + p.b + (n - 1)) * p.x) * gain,
                               n + gain +
                                   (p.a + n) / (p.a + (2 * n + 1)) *
                                       (p.shortfall + (n + 1) + n * p.y)};
          })};
}

// I, or its logarithm.
template <class T>
T IncompleteBeta(bool is_log, const T& a, const T& b, const T& x) {
  if (!IsInBetaDomain(Value(a), Value(b), Value(x))) return ieee::Nan();
  const Tail<T> tail = BetaTail(a, b, x);
  if (!is_log) return ProbabilityOfSide(tail, false);
  return LogProbabilityOfSide(tail, false, x,
                              [&] { return BetaDensity(a, b, x); });
}

}  // namespace tapeflow::internal::special

#endif  // TAPEFLOW_BASE_SPECIAL_INCOMPLETE_BETA_H_
