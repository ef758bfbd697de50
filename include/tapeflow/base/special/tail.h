// What the incomplete gamma and beta functions share.
//
// Each is found from the tail of its distribution that lies beyond x, seen from
// the mean. That tail is small, so it and its logarithm keep every digit, and
// so does 1 less it.

#ifndef TAPEFLOW_BASE_SPECIAL_TAIL_H_
#define TAPEFLOW_BASE_SPECIAL_TAIL_H_

#include <cmath>
#include <numbers>

#include "tapeflow/base/special/elementary.h"
#include "tapeflow/base/special/error_function.h"
#include "tapeflow/base/special/log_gamma.h"
#include "tapeflow/base/special/series.h"
#include "tapeflow/base/special/taylor.h"

namespace tapeflow::internal::special {

// The probability exp(exponent) numerator / denominator, below x or above it.
template <class T>
struct Tail {
  T Probability() const { return exp(exponent) * (numerator / denominator); }
  T Log() const { return exponent + (log(numerator) - log(denominator)); }
  // 1 less a probability that is near 1. It is never -0.
  T Complement() const { return 0 - expm1(Log()); }

  bool is_upper;
  T exponent;
  T numerator = 1;
  T denominator = 1;
};

// The probability above x, or below it.
template <class T>
T ProbabilityOfSide(const Tail<T>& tail, bool is_upper) {
  const T p = tail.Probability();
  if (tail.is_upper == is_upper) return p;
  return Value(p) < 0.75 ? 1 - p : tail.Complement();
}

// Its logarithm. At an end of the range only `density()` has the right slopes.
template <class T, class Density>
T LogProbabilityOfSide(const Tail<T>& tail, bool is_upper, const T& x,
                       Density density) {
  if (tail.is_upper == is_upper) return tail.Log();
  T p = tail.Probability();
  if (Value(p) >= 0.75) return log(tail.Complement());
  if constexpr (Series<T>) {
    if (!IsConstant(x))
      p = WithSlope(p, tail.is_upper ? -density() : density(), x);
  }
  return log1p(-p);
}

// (u - log(1 + u)) / u², for u from -⅔ to 2, by the series of
// log(1 + u) = 2 atanh v, with v = u / (2 + u).
template <class T>
T LogDeficit(const T& u) {
  const T inverse = 1 / (2 + u);
  const T v = u * inverse;
  const T square = v * v;
  T power = 1;
  const T series = SumSeries(T(1.0 / 3), [&](double k) {
    power = power * square;
    return power * (1 / (2 * k + 3));
  });
  return inverse * (1 - 2 * v * inverse * series);
}

// log(meanᵏ exp(-mean) / k!), where `excess` is mean - k. For a large k,
// Stirling's series lets the large terms cancel before they are computed.
template <class T>
T LogPoisson(const T& k, double mean, const T& log_mean, const T& excess) {
  const double count = Value(k);
  if (count < kStirlingStart) {
    return TimesOrZero(k, log_mean) - WithValue(excess + k, mean) -
           LogFactorial(k);
  }
  const T log_k = log(k);
  const T at_mode = -0.5 * (log_k + log(2 * kPi)) - StirlingRemainder(k);
  const double ratio = mean / count;
  if (ratio > 1.0 / 3 && ratio < 3) {
    const T u = excess / k;
    return at_mode - excess * u * LogDeficit(u);
  }
  T log_ratio = log_mean - log_k;
  if (std::isnormal(ratio)) log_ratio = WithValue(log_ratio, log(ratio));
  return at_mode - (excess - k * log_ratio);
}

// Whether CentralTail serves a point w standard deviations from the mean. There
// a continued fraction would take about √size terms.
inline bool IsCentral(double size, double w) { return size >= 100 && w < 4; }

// The tail beyond w ≥ 0 standard deviations, for large parameters. The log of
// the density falls by z² / 2, where w dw = z (1 + ahead w) (1 - behind w) dz.
// The tail is then ∫ exp(-z² / 2) (z / w) dz / √2π, times exp(correction). That
// equation gives z / w as a series in z, which is integrated term by term.
template <class T>
Tail<T> CentralTail(bool is_upper, const T& w, const T& ahead, const T& behind,
                    const T& correction) {
  constexpr int kTerms = 36;
  const T z =
      w *
      sqrt(2 *
           (ahead * LogDeficit(ahead * w) + behind * LogDeficit(-behind * w)) /
           (ahead + behind));
  // The coefficients of w / z and of its reciprocal, and the last two of its
  // square.
  T ratio[kTerms] = {1};
  T inverse[kTerms] = {1};
  T square[2] = {1, 0};
  // The last two of exp(z² / 2) ∫ tᵏ exp(-t² / 2) dt, from z to ∞.
  T moment[2] = {sqrt(kPi / 2) * Erfcx(z * (std::numbers::sqrt2 / 2)), 0};
  T power = 1;
  T sum = moment[0];
  // Every other term is zero for a symmetric density.
  for (int k = 1, num_negligible = 0; k < kTerms && num_negligible < 2; ++k) {
    const int last = k % 2;
    square[last] =
        ((ahead - behind) * ratio[k - 1] - ahead * behind * square[last]) *
        (2.0 / (k + 2));
    T cross = 0;
    T mixed = 0;
    for (int i = 1; i < k; ++i) {
      cross = cross + ratio[i] * ratio[k - i];
      mixed = mixed + ratio[i] * inverse[k - i];
    }
    ratio[k] = 0.5 * (square[last] - cross);
    inverse[k] = -(mixed + ratio[k]);
    moment[last] = power + (k - 1.0) * moment[last];
    power = power * z;
    const T term = inverse[k] * moment[last];
    sum = sum + term;
    num_negligible = IsNegligible(term, sum) ? num_negligible + 1 : 0;
  }
  return {is_upper, correction - 0.5 * z * z, sum, sqrt(2 * kPi)};
}

}  // namespace tapeflow::internal::special

#endif  // TAPEFLOW_BASE_SPECIAL_TAIL_H_
