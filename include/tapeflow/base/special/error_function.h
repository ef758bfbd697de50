// The functions that rest on the C library's erf and erfc.

#ifndef TAPEFLOW_BASE_SPECIAL_ERROR_FUNCTION_H_
#define TAPEFLOW_BASE_SPECIAL_ERROR_FUNCTION_H_

#include <cmath>
#include <numbers>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special/elementary.h"
#include "tapeflow/base/special/series.h"
#include "tapeflow/base/special/taylor.h"

namespace tapeflow::internal::special {

// Beyond this erfc x is subnormal, and exp x² is about to overflow.
inline constexpr double kErfcLimit = 26;

// exp x². The exponential would magnify the rounding of x², so that is made up
// for.
inline double ExpOfSquare(double x) {
  const double square = Rounded(x * x);
  const double y = exp(square);
  return ieee::IsFinite(y) ? y * (1 + std::fma(x, x, -square)) : y;
}

// exp(x²) erfc x.
template <class T>
T Erfcx(const T& x) {
  constexpr double kScale = std::numbers::inv_sqrtpi;
  const double v = Value(x);
  if (ieee::IsNan(v)) return v;
  // The equation y′ = 2xy - 2/√π gives the derivatives, but each one cancels by
  // a factor of 2x². Laplace's continued fraction does not.
  if (v > (Degree(x) == 0 ? kErfcLimit : Degree(x) == 1 ? 6 : 2)) {
    return kScale / ContinuedFraction(
                        x, [&](double n) { return Fraction<T>{n / 2, x}; });
  }
  const double y = ExpOfSquare(v) * std::erfc(v);
  return Compose(x, y, [=](int n) {
    double before = -kScale;
    double coefficient = y;
    for (int k = 1; k <= n; ++k) {
      const double next = 2 * (v * coefficient + before) / k;
      before = coefficient;
      coefficient = next;
    }
    return coefficient;
  });
}

// The y ≥ 0 with erf y = p and erfc y = q. Only the smaller of p and q need be
// exact. A Chebyshev fit gives seven digits, and Halley's method the rest.
template <class = void>
double InverseErf(double p, double q) {
  constexpr double kNearZero[] = {0.8862270999, 0.2319789309, 0.1286431884,
                                  0.07496427247, 0.1123795323};
  constexpr double kInTail[] = {
      0.9999888656, 0.0004345138576, -0.003780797052, -0.06123982418,
      -2.398993453, 5.682094148,     -8.837871726,    10.45965128,
      -7.876525325, 3.21396587,      -0.5410074528};
  if (!IsNonnegative(q)) return ieee::Nan();
  if (q == 0) return ieee::Infinity();
  double y = 0;
  double excess = 0;  // (erf y - p) exp y².
  if (p < q) {
    y = p * Polynomial(p * p, kNearZero);
    excess = (std::erf(y) - p) * exp(y * y);
  } else {
    const double root = sqrt(-log(q));
    y = root * Polynomial(1 / sqrt(root), kInTail);
    excess = y < kErfcLimit ? (q - std::erfc(y)) * exp(y * y)
                            : exp(y * y + log(q)) - Erfcx(y);
  }
  const double step = excess / (2 * std::numbers::inv_sqrtpi);
  return y - step / (1 + y * step);
}

// Φ(x). The lower tail would magnify the rounding of x / √2.
inline double NormalCdf(double x) {
  constexpr double kHigh = std::numbers::sqrt2 / 2;
  constexpr double kLow = -4.833646656726457e-17;
  const double t = -x * kHigh;
  const double y = std::erfc(t) / 2;
  if (!(t > 1 && t < 30)) return y;
  return y * (1 - (2 * t + 1 / t) * (std::fma(-x, kHigh, -t) - x * kLow));
}

template <class = void>
double LogNormalCdf(double x) {
  if (x > 0) return log1p(-NormalCdf(-x));
  if (x > -kErfcLimit) return log(NormalCdf(x));
  return log(Erfcx(-x / std::numbers::sqrt2) / 2) - x / 2 * x;
}

}  // namespace tapeflow::internal::special

#endif  // TAPEFLOW_BASE_SPECIAL_ERROR_FUNCTION_H_
