// The expansions from which all four Bessel functions are built.
//
// The modified functions I and K differ from J and Y mostly by signs. So a
// parameter `sign` is 1 for the former, and -1 for the latter.

#ifndef TAPEFLOW_BASE_SPECIAL_BESSEL_EXPANSIONS_H_
#define TAPEFLOW_BASE_SPECIAL_BESSEL_EXPANSIONS_H_

#include <array>
#include <cmath>
#include <concepts>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special/elementary.h"
#include "tapeflow/base/special/log_gamma.h"
#include "tapeflow/base/special/series.h"
#include "tapeflow/base/special/taylor.h"

namespace tapeflow::internal::special {

// factor exp(exponent), which may be far outside the range of a double.
template <class T>
struct Exponential {
  T Expanded() const {
    if (IsConstant(exponent) && Value(exponent) == 0) return factor;
    // The size comes last, so that a derivative that overflows keeps its sign.
    const double root = exp(Value(exponent) / 2);
    T y = factor;
    if constexpr (Series<T>) y = y * exp(WithValue(exponent, 0));
    return TimesOrZero(TimesOrZero(y, T(root)), T(root));
  }

  T exponent;
  T factor = 1;
};

// f(ν, x), with its value from long double if ν is large. An exponent or a
// phase is then a difference of terms as large as ν, and its absolute error
// counts.
template <class T, class F>
T WithWideValue(const T& nu, const T& x, F f) {
  if (Value(nu) < 100) return f(nu, x);
  const auto value = static_cast<double>(f(static_cast<long double>(Value(nu)),
                                           static_cast<long double>(Value(x))));
  return IsConstant(nu) && IsConstant(x) ? T(value)
                                         : WithValue(f(nu, x), value);
}

// I or J for ν > -1, by its power series. The logarithmic form keeps everything
// in the exponent.
template <class T>
Exponential<T> PowerSeries(double sign, bool is_log, const T& nu, const T& x) {
  const T quarter = sign / 4 * x * x;
  T term = 1;
  const T rest = SumSeries(
      T(0), [&](double k) { return term = term * (quarter / (k * (nu + k))); });
  // Half of a subnormal x would be rounded.
  const bool halves = Value(x) == 0 || std::isnormal(Value(x));
  const T base = halves ? 0.5 * x : x;
  const T log_divisor =
      halves ? LogFactorial(nu) : LogFactorial(nu) + nu * log(2.0);
  if (is_log) return {TimesOrZero(nu, log(base)) - log_divisor + log1p(rest)};
  return {0, Power(base, nu) * (exp(-log_divisor) * (1 + rest))};
}

// Temme's form of that series, for |μ| ≤ ½. It writes each term as
// even + μ odd, with both parts even in μ. K and Y are differences between the
// orders μ and -μ over sin πμ, and in these parts they do not cancel at μ = 0.
template <class T>
struct TemmeSeries {
  TemmeSeries(double sign, const T& mu, const T& x) {
    // The even and the odd coefficients of 1 / Γ(1 + μ).
    constexpr double kEven[] = {1.0,
                                -0.6558780715202539,
                                0.16653861138229148,
                                -0.009621971527876973,
                                -0.0011651675918590652,
                                0.0001280502823881162,
                                -1.2504934821426706e-06,
                                -2.056338416977607e-07,
                                5.002007644469223e-09,
                                1.0434267116911005e-10,
                                -3.696805618642206e-12,
                                -2.0583260535665066e-14,
                                1.2267786282382608e-15,
                                1.1866922547516004e-18};
    constexpr double kOdd[] = {0.5772156649015329,      -0.04200263503409524,
                               -0.04219773455554433,    0.0072189432466631,
                               -0.00021524167411495098, -2.013485478078824e-05,
                               1.133027231981696e-06,   6.116095104481416e-09,
                               -1.18127457048702e-09,   7.782263439905071e-12,
                               5.100370287454476e-13,   -5.348122539423018e-15,
                               -1.1812593016974588e-16, 1.4123806553180319e-18};
    const T square = mu * mu;
    const T gamma_even = Polynomial(square, kEven);
    const T gamma_odd = Polynomial(square, kOdd);
    sinc = gamma_even * gamma_even - square * gamma_odd * gamma_odd;

    // (x / 2)ᵘ is cosh t + μ sinh t / μ.
    const T log_half = log(x) - log(2.0);
    const T t = mu * log_half;
    const double sinh = std::sinh(Value(t));
    const double cosh = std::hypot(1.0, sinh);
    const T power_even = Wave(t, 1, cosh, sinh);
    T term = log_half;
    const T power_odd =
        std::fabs(Value(t)) > 1
            ? Wave(t, 1, sinh, cosh) / mu
            : SumSeries(term, [&](double k) {
                return term = term * (t * t / (2 * k * (2 * k + 1)));
              });

    T e = even = power_even * gamma_even + square * power_odd * gamma_odd;
    T o = odd = power_odd * gamma_even + power_even * gamma_odd;
    T m = mirrored = exp(-t) * (gamma_even - mu * gamma_odd);
    const T quarter = sign / 4 * x * x;
    for (double k = 1;
         k < kMaxTerms && !(IsNegligible(e, even) && IsNegligible(o, odd));
         ++k) {
      const T scale = quarter / (k * (k * k - square));
      const T next_odd = scale * (k * o - e);
      e = scale * (k * e - square * o);
      o = next_odd;
      m = m * (scale * (k + mu));
      even = even + e;
      odd = odd + o;
      mirrored = mirrored + m;
      weighted_even = weighted_even + 2 * k * e;
      weighted_odd = weighted_odd + 2 * k * o;
    }
  }

  T sinc;  // sin πμ / πμ.
  T even;
  T odd;
  T mirrored;  // even - μ odd, which is the function of order -μ.
  // The sums with term k taken 2k times, as in the slope by x.
  T weighted_even = 0;
  T weighted_odd = 0;
};

// A function at two orders that are 1 apart.
template <class T>
struct Neighbours {
  T lower;
  T upper;
};

// √(2z / π) exp(z) K(z) at the orders μ and μ + 1, for |μ| ≤ ½ and a real or
// imaginary z. It is a confluent hypergeometric function U(μ + ½, 2μ + 1, 2z),
// which Miller's backward recurrence gives from a sum over its first parameter.
template <class T, class Z>
Neighbours<Z> ScaledKByRecurrence(const T& mu, const Z& z, int depth,
                                  int degree) {
  const T square = mu * mu;
  Z after = {};
  Z u = after + T(1);
  Z sum = u;
  // Each derivative converges later than the one before.
  depth += depth * degree / 4;
  for (double n = depth; n > 0; --n) {
    const double inverse = 1 / n;
    const Z before =
        (z * T(2 * inverse) + T(2)) * u +
        after * ((square - (n + 0.5) * (n + 0.5)) * (inverse / (n + 1)));
    sum =
        before + sum * (((n - 0.5) * (n - 0.5) - square) * (inverse * inverse));
    after = u;
    u = before;
    // The high derivatives of the growing u would cancel in the quotients.
    if constexpr (std::same_as<T, Taylor>) {
      after = after / u;
      sum = sum / u;
      u = Z{} + T(1);
    }
  }
  return {u / sum, (u + (u * (mu + 0.5) + after * (square - 0.25)) / z) / sum};
}

// K or Y at `steps` above the order ν. Each step also multiplies by `scale`, as
// `at.upper` has been already, which keeps a small x in range.
template <class T>
T RaiseOrder(double sign, const T& nu, const T& x, double scale,
             Neighbours<T> at, double steps) {
  const T half = x / (2 * scale);
  for (double n = 1; n <= steps; ++n) {
    at = {at.upper,
          (nu + n) / half * at.upper + sign * scale * scale * at.lower};
  }
  return at.lower;
}

// Debye's polynomial uₖ(p) is pᵏ times a polynomial in p² of degree k. These
// are its coefficients, from uₖ₊₁ = p² (1 - p²) uₖ′ / 2 + ∫ (1 - 5p²) uₖ dp
// / 8.
template <int kTerms>
constexpr auto DebyeCoefficients() {
  std::array<std::array<double, kTerms>, kTerms> u = {{{1}}};
  for (int k = 0; k + 1 < kTerms; ++k) {
    for (int j = 0; j <= k; ++j) {
      const double power = k + 2 * j;
      u[k + 1][j] += u[k][j] * (power / 2 + 1 / (8 * (power + 1)));
      u[k + 1][j + 1] -= u[k][j] * (power / 2 + 5 / (8 * (power + 3)));
    }
  }
  return u;
}

template <class T>
struct EvenAndOdd {
  T even;
  T odd;
};

// The even and the odd terms of Debye's series Σ uₖ(p) / νᵏ, with p = ν / s. It
// is a series in 1 / s, so at ν = 0 it is Hankel's. With a sign of -1, s is
// imaginary, and the odd sum is given without its factor of -i.
template <class T, int kTerms = 26>
EvenAndOdd<T> DebyeSeries(double sign, const T& nu, const T& s) {
  static constexpr auto kCoefficients = DebyeCoefficients<kTerms>();
  const T inverse = 1 / s;
  const T square = sign * (nu * inverse) * (nu * inverse);
  T sums[2] = {1, 0};
  T power = 1;
  // One term may be small because its polynomial is near a root.
  for (int k = 1, num_negligible = 0; k < kTerms && num_negligible < 2; ++k) {
    power = power * (k % 2 == 0 ? sign * inverse : inverse);
    T term = kCoefficients[k][k];
    for (int j = k; j-- > 0;) term = term * square + kCoefficients[k][j];
    term = term * power;
    sums[k % 2] = sums[k % 2] + term;
    num_negligible =
        IsNegligible(term, sums[0] + sums[1]) ? num_negligible + 1 : 0;
  }
  return {sums[0], sums[1]};
}

// Whether I or J of order ν is real at a negative x, where it is (-1)ᵛ times
// its value at -x. No order nearby is, so it has no derivative by ν.
template <class T>
bool IsFixedWholeOrder(const T& nu) {
  return IsConstant(nu) && Value(nu) == std::floor(Value(nu));
}

// The exponent of K and -Y where they are infinite because x is 0 or ν is ∞. It
// has the limits of their slopes too.
template <class T>
T PoleExponent(const T& nu, const T& x) {
  return WithValue(Value(nu) == 0 ? -(1 + nu * nu) * log(x)
                                  : LogGamma(nu) - nu * log(0.5 * x),
                   ieee::Infinity());
}

}  // namespace tapeflow::internal::special

#endif  // TAPEFLOW_BASE_SPECIAL_BESSEL_EXPANSIONS_H_
