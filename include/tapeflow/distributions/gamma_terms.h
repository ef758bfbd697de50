// The log densities of the gamma and beta distributions, on which those of the
// counts are built too.
//
// For a large shape k the usual terms are of size k log k, and cancel to about
// log k. Loader's saddle-point form combines them before they are computed.
//
// Tensors and traced scalars compute both sides of a choice. So each side is
// given harmless operands where it is not chosen, which keeps needless
// infinities from CheckNumerics and from the slower version of compiled code.

#ifndef TAPEFLOW_DISTRIBUTIONS_GAMMA_TERMS_H_
#define TAPEFLOW_DISTRIBUTIONS_GAMMA_TERMS_H_

#include <initializer_list>

#include "tapeflow/distributions/operands.h"
#include "tapeflow/special.h"

namespace tapeflow::internal::distribution {

// A point for the gamma density of shape a. Rounding `x` loses what the other
// two hold, so a caller finds them from its own operands.
template <class T>
struct GammaPoint {
  T x;
  T log_x;
  T below_mode;  // a - 1 - x.
};

// log k! - (k log k - k + ½ log 2πk), by Stirling's series, for k ≥ 15.
template <class T>
T StirlingRemainder(const T& k) {
  const T inverse = 1 / k;
  const T square = inverse * inverse;
  T sum = square * (1.0 / 1188);
  for (const double term : {-1.0 / 1680, 1.0 / 1260, -1.0 / 360})
    sum = square * (term + sum);
  return inverse * (1.0 / 12 + sum);
}

// k log(k / x) + x - k, which is 0 at the mode k. Near that it is a series in
// v = (k - x) / (k + x), from log(k / x) = 2 atanh v.
template <class T>
T Deviance(const T& k, const GammaPoint<T>& at) {
  const T v = at.below_mode / (k + at.x);
  const T square = v * v;
  const auto series = [&] {
    T sum = square * (1.0 / 17);
    for (int odd = 15; odd > 1; odd -= 2) sum = square * (1.0 / odd + sum);
    return v * (at.below_mode + 2 * k * sum);
  };
  const auto directly = [&] {
    const auto has_safe_ratio = square < 0.99;
    const T log_ratio = Log(k / Where(has_safe_ratio, at.x, 1)) -
                        Where(has_safe_ratio, 0, at.log_x);
    return k * log_ratio - at.below_mode;
  };
  return Either<T>(square < 0.01, series, directly);
}

// log(xᵃ⁻¹ e⁻ˣ / Γ(a)), with 0⁰ = 1.
template <class T>
T LogGammaDensity(const T& a, const GammaPoint<T>& at) {
  const auto is_large = a > 16;
  const auto saddle_point = [&] {
    const T k = Where(is_large, a - 1, 15);
    const GammaPoint<T> large = {Where(is_large, at.x, 15), at.log_x,
                                 Where(is_large, at.below_mode, 0)};
    return -(Deviance(k, large) + OfParameter(k, [](const auto& n) {
               return 0.5 * Log(n) + StirlingRemainder(n) + kHalfLogTwoPi;
             }));
  };
  return Either<T>(is_large, saddle_point, [&] {
    return ChainMul(a - 1, at.log_x) - at.x -
           OfParameter(a, [](const auto& n) { return Lgamma(n); });
  });
}

// The gamma density of shape n at n. Independent gamma variables are a
// Dirichlet vector times their sum, whose density this is.
template <class T>
T LogGammaDensityAtMean(const T& n) {
  return OfParameter(n, []<class U>(const U& a) {
    return LogGammaDensity<U>(a, {a, Log(a), Like(a, -1)});
  });
}

// log(xᵃ⁻¹ (1 - x)ᵇ⁻¹ / B(a, b)).
template <class T>
T LogBetaDensity(const T& a, const T& b, const T& x) {
  const T n = a + b;
  const T log_n = Log(n);
  const T rest = 1 - x;
  // This is a - n x, rounded once. `rest` is exact where it is used.
  const T excess = Where(x < 0.5, Fma(-n, x, a), Fma(n, rest, -b));
  return LogGammaDensity<T>(a, {n * x, log_n + Log(x), excess - 1}) +
         LogGammaDensity<T>(b, {n * rest, log_n + Log1p(-x), -1 - excess}) +
         (log_n - LogGammaDensityAtMean(n));
}

}  // namespace tapeflow::internal::distribution

#endif  // TAPEFLOW_DISTRIBUTIONS_GAMMA_TERMS_H_
