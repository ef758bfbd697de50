// The values of the special functions that the C library lacks.

#ifndef TAPEFLOW_BASE_SPECIAL_VALUES_H_
#define TAPEFLOW_BASE_SPECIAL_VALUES_H_

#include <cmath>
#include <numbers>

#include "tapeflow/base/float_class.h"

namespace tapeflow::internal {

// The Bernoulli numbers B₂, B₄ and so on.
inline constexpr long double kBernoulli[] = {
    1.0L / 6,       -1.0L / 30,      1.0L / 42, -1.0L / 30,
    5.0L / 66,      -691.0L / 2730,  7.0L / 6,  -3617.0L / 510,
    43867.0L / 798, -174611.0L / 330};

// Derivative n of the digamma function for finite x > 0. The recurrence
// ψ(x) = ψ(x + 1) - 1 / x moves x up to where Stirling's series is accurate.
inline long double PolygammaOfPositive(int n, long double x) {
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
  const long double size = poles + pole(x) * (x / n + series);
  return n % 2 == 0 ? -size : size;
}

// At a pole it is the limit where both sides agree, and NaN where they do not;
// the sign of a zero picks a side.
inline double PolygammaValue(int n, double x) {
  if (ieee::IsNan(x)) return x;
  if (ieee::IsInfinite(x))
    return std::signbit(x) ? ieee::Nan() : n == 0 ? x : 0;
  if (x > 0) return static_cast<double>(PolygammaOfPositive(n, x));
  const bool is_even = n % 2 == 0;
  const long double wide = x;
  if (x == std::floor(x)) {
    if (x == 0 && is_even) return -1 / x;
    return is_even ? ieee::Nan() : ieee::Infinity();
  }
  // The reflection formula. Its periodic term is found at the fractional part.
  const int sign = is_even ? 1 : -1;
  const long double periodic =
      PolygammaOfPositive(n, wide - std::floor(wide)) -
      sign * PolygammaOfPositive(n, std::ceil(wide) - wide);
  return static_cast<double>(periodic +
                             sign * PolygammaOfPositive(n, 1 - wide));
}

// ψ⁽ⁿ⁾(a) - ψ⁽ⁿ⁾(a + b), for a and b that are not negative. It takes the same
// steps as PolygammaOfPositive, and subtracts term by term.
inline double PolygammaGapValue(int n, double a, double b) {
  if (ieee::IsNan(a) || ieee::IsNan(b) || a < 0 || b < 0) return ieee::Nan();
  if (!ieee::IsFinite(a) || !ieee::IsFinite(b) || a == 0)
    return PolygammaValue(n, a) - PolygammaValue(n, a + b);
  long double x = a;
  // x⁻ᵏ - (x + b)⁻ᵏ.
  const auto gap = [&](int k) {
    return -std::expm1(-k * std::log1p(b / x)) * std::pow(x, -k);
  };
  long double factorial = 1;
  for (int k = 2; k <= n; ++k) factorial *= k;
  long double sum = 0;
  for (; x < 12 + 2 * n; x += 1) sum += gap(n + 1);
  sum += gap(n + 1) / 2 + (n == 0 ? std::log1p(b / x) : gap(n) / n);
  long double factor = (n + 1) / 2.0L;
  int k = 2;
  for (const long double bernoulli : kBernoulli) {
    sum += bernoulli * factor * gap(n + k);
    factor *= static_cast<long double>(n + k) / (k + 1) * (n + k + 1) / (k + 2);
    k += 2;
  }
  return static_cast<double>((n % 2 == 0 ? -sum : sum) * factorial);
}

// log B(a, b). For a large operand q beside p, the leading terms of Stirling's
// series for lgamma(q) - lgamma(p + q) are combined before they are computed.
inline long double LogBetaValue(double a, double b) {
  if (ieee::IsNan(a) || ieee::IsNan(b) || a < 0 || b < 0) return ieee::Nan();
  if (a == 0 || b == 0) return ieee::Infinity();
  if (!ieee::IsFinite(a) || !ieee::IsFinite(b)) return -ieee::Infinity();
  const long double p = a < b ? a : b;
  const long double q = a < b ? b : a;
  if (q < 12) return std::lgamma(p) + std::lgamma(q) - std::lgamma(p + q);
  const auto tail = [](long double x) {
    long double sum = 0;
    long double power = 1 / x;
    int k = 2;
    for (const long double bernoulli : kBernoulli) {
      sum += bernoulli / (k * (k - 1)) * power;
      power /= x * x;
      k += 2;
    }
    return sum;
  };
  return std::lgamma(p) + p - p * std::log(p + q) -
         (q - 0.5L) * std::log1p(p / q) + (tail(q) - tail(p + q));
}

// Derivative n of sin(πx) / (πx). With t = πx and f = sin t / t, Leibniz's rule
// gives t f⁽ᵏ⁾ + k f⁽ᵏ⁻¹⁾ = sin⁽ᵏ⁾ t. That is stable upwards while k < |t|, and
// downwards, from any start, while k > |t|.
inline double SincValue(int n, double x) {
  constexpr double kPi = std::numbers::pi;
  if (ieee::IsInfinite(x)) return 0;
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
