// The values of the special functions that the C library lacks.

#ifndef TAPEFLOW_BASE_SPECIAL_VALUES_H_
#define TAPEFLOW_BASE_SPECIAL_VALUES_H_

#include <cmath>
#include <limits>
#include <numbers>

namespace tapeflow::internal {

// Derivative n of the digamma function for x > 0. The recurrence
// ψ(x) = ψ(x + 1) - 1 / x moves x up to where Stirling's series is accurate.
inline long double PolygammaOfPositive(int n, long double x) {
  // The Bernoulli numbers B₂, B₄ and so on.
  constexpr long double kBernoulli[] = {
      1.0L / 6,       -1.0L / 30,      1.0L / 42, -1.0L / 30,
      5.0L / 66,      -691.0L / 2730,  7.0L / 6,  -3617.0L / 510,
      43867.0L / 798, -174611.0L / 330};
  // n! / atⁿ⁺¹.
  const auto pole = [n](long double at) {
    const long double inverse = 1 / at;
    long double product = inverse;
    for (int k = 1; k <= n; ++k) product *= k * inverse;
    return product;
  };
  long double poles = 0;
  for (; x < 12 + 2 * n; x += 1) poles += pole(x);

  long double series = 0.5L;
  long double factor = (n + 1) / (2 * x);
  int k = 2;
  for (const long double bernoulli : kBernoulli) {
    series += bernoulli * factor;
    factor *= (n + k) / ((k + 1) * x) * (n + k + 1) / ((k + 2) * x);
    k += 2;
  }
  if (n == 0) return std::log(x) - series / x - poles;
  const long double size =
      std::isinf(x) ? 0 : poles + pole(x) * (x / n + series);
  return n % 2 == 0 ? -size : size;
}

// At a pole it is the limit where both sides agree, and NaN where they do not;
// the sign of a zero picks a side.
inline double PolygammaValue(int n, double x) {
  if (!(x <= 0)) return static_cast<double>(PolygammaOfPositive(n, x));
  const bool is_even = n % 2 == 0;
  const long double wide = x;
  if (x == std::floor(x)) {
    if (x == 0 && is_even) return -1 / x;
    return is_even || std::isinf(x) ? std::numeric_limits<double>::quiet_NaN()
                                    : std::numeric_limits<double>::infinity();
  }
  // The reflection formula. Its periodic term is found at the fractional part.
  const int sign = is_even ? 1 : -1;
  const long double periodic =
      PolygammaOfPositive(n, wide - std::floor(wide)) -
      sign * PolygammaOfPositive(n, std::ceil(wide) - wide);
  return static_cast<double>(periodic +
                             sign * PolygammaOfPositive(n, 1 - wide));
}

// Derivative n of sin(πx) / (πx). With t = πx and f = sin t / t, Leibniz's rule
// gives t f⁽ᵏ⁾ + k f⁽ᵏ⁻¹⁾ = sin⁽ᵏ⁾ t. That is stable upwards while k < |t|, and
// downwards, from any start, while k > |t|.
inline double SincValue(int n, double x) {
  constexpr double kPi = std::numbers::pi;
  if (std::isinf(x)) return 0;
  if (n == 0 && std::fabs(x) < 1e-9) return 1;
  const double offset = std::remainder(x, 1.0);
  const double sign = std::fabs(std::remainder(x, 2.0)) > 0.5 ? -1 : 1;
  const double sine = sign * std::sin(kPi * offset);
  const double cosine =
      n == 0 ? 0 : sign * std::sin(kPi * (0.5 - std::fabs(offset)));
  const double sine_derivative[] = {sine, cosine, -sine, -cosine};
  const long double t = std::numbers::pi_v<long double> * x;
  long double f = 0;
  if (std::fabs(t) > n) {
    for (int k = 0; k <= n; ++k) f = (sine_derivative[k % 4] - k * f) / t;
  } else {
    for (int k = 2 * n + 24; k > n; --k)
      f = (sine_derivative[k % 4] - t * f) / k;
  }
  for (int k = 0; k < n; ++k) f *= kPi;
  return static_cast<double>(f);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BASE_SPECIAL_VALUES_H_
