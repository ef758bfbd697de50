// The elementary functions of Taylor series, each by its own coefficients.

#ifndef TAPEFLOW_BASE_SPECIAL_ELEMENTARY_H_
#define TAPEFLOW_BASE_SPECIAL_ELEMENTARY_H_

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special/taylor.h"
#include "tapeflow/base/zero_rule.h"

namespace tapeflow::internal::special {

// NOLINTNEXTLINE(misc-unused-using-decls)
using std::atan, std::exp, std::expm1, std::log, std::log1p, std::sqrt;

inline constexpr double kPi = std::numbers::pi;

// `x` as it was rounded. -ffast-math cannot merge it with the next operation.
inline double Rounded(double x) {
  return ieee::FromHiddenBits(std::bit_cast<uint64_t>(x));
}

// What the rounded a + b lacks, for |a| ≥ |b|.
inline double RoundingOfSum(double a, double b) {
  return Rounded(b - Rounded(Rounded(a + b) - a));
}

inline double Factorial(int n) {
  double product = 1;
  for (; n > 1; --n) product *= n;
  return product;
}

// (-1)ⁿ.
inline double Alternating(int n) { return n % 2 == 0 ? 1 : -1; }

// a b, or zero if either is.
inline double TimesOrZero(double a, double b) { return ChainProduct(a, b); }
template <Series T>
T TimesOrZero(const T& a, const T& b) {
  return a * b;
}

template <Series T>
T exp(const T& x) {
  const double y = exp(Value(x));
  return Compose(x, y, [=](int n) { return y / Factorial(n); });
}

template <Series T>
T expm1(const T& x) {
  return WithValue(exp(x), expm1(Value(x)));
}

inline double LogCoefficient(int n) { return -Alternating(n) / n; }

template <Series T>
T log(const T& x) {
  return Compose(x, log(Value(x)), LogCoefficient, Value(x));
}

template <Series T>
T log1p(const T& x) {
  return Compose(x, log1p(Value(x)), LogCoefficient, 1 + Value(x));
}

template <Series T>
T sqrt(const T& x) {
  const double y = sqrt(Value(x));
  const auto binomial = [=](int n) {
    double product = y;
    for (int k = 0; k < n; ++k) product *= (0.5 - k) / (k + 1);
    return product;
  };
  return Compose(x, y, binomial, Value(x));
}

// It is the imaginary part of log(1 + i x), whose series gives this one.
template <Series T>
T atan(const T& x) {
  const double v = Value(x);
  const auto coefficient = [=](int n) {
    return LogCoefficient(n) * std::sin(n * std::atan2(1.0, v));
  };
  return Compose(x, atan(v), coefficient, std::hypot(1.0, v));
}

// The solution of f″ = sign f that has the value y and this slope at x. With a
// sign of 1 it is hyperbolic, and with -1 circular.
template <class T>
T Wave(const T& x, double sign, double y, double slope) {
  return Compose(x, y, [=](int n) {
    return (n % 2 == 0 ? y : slope) * (n % 4 < 2 ? 1 : sign) / Factorial(n);
  });
}

// x to the power p, for x ≥ 0, by the binomial series. The derivatives of
// exp(p log x) would cancel at a small x when p is whole.
template <class T>
T Power(const T& x, const T& p) {
  const double base = Value(x);
  const T offset = WithValue(x, 0);
  T sum = 0;
  T binomial = 1;
  for (int k = 0; k <= Degree(x); ++k) {
    const double y = std::pow(base, Value(p) - k);
    sum = sum + binomial * Compose(p, y, [=](int n) {
                  return ChainProduct(y, std::pow(log(base), n)) / Factorial(n);
                });
    binomial = binomial * offset * (p - k) / (k + 1);
  }
  return sum;
}

// As much of a complex number as the Bessel functions need.
template <class T>
struct Cartesian {
  friend Cartesian operator+(const Cartesian& a, const Cartesian& b) {
    return {a.real + b.real, a.imag + b.imag};
  }
  friend Cartesian operator+(const Cartesian& a, const T& b) {
    return {a.real + b, a.imag};
  }
  friend Cartesian operator*(const Cartesian& a, const T& b) {
    return {a.real * b, a.imag * b};
  }
  friend Cartesian operator*(const Cartesian& a, const Cartesian& b) {
    return {a.real * b.real - a.imag * b.imag,
            a.real * b.imag + a.imag * b.real};
  }
  friend Cartesian operator/(const Cartesian& a, const Cartesian& b) {
    return a * Cartesian{b.real, -b.imag} *
           (1 / (b.real * b.real + b.imag * b.imag));
  }

  T real = 0;
  T imag = 0;
};

// exp(i angle), given its value.
template <class T>
Cartesian<T> Phasor(const T& angle, Cartesian<double> value) {
  return {Wave(angle, -1, value.real, -value.imag),
          Wave(angle, -1, value.imag, value.real)};
}

// exp(iπx), with exact zeros at the multiples of ½.
template <class T>
Cartesian<T> HalfTurns(const T& x) {
  const double turned = std::remainder(Value(x), 2.0);
  const double quarters = std::round(2 * turned);
  const double rest = kPi * (turned - quarters / 2);
  Cartesian<double> value = {std::cos(rest), std::sin(rest)};
  for (int i = static_cast<int>(quarters) & 3; i > 0; --i)
    value = {-value.imag, value.real};
  return Phasor(kPi * x, value);
}

}  // namespace tapeflow::internal::special

#endif  // TAPEFLOW_BASE_SPECIAL_ELEMENTARY_H_
