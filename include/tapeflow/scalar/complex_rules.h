// The derivatives of the functions of a complex number. Each takes its value
// from the library's version on doubles, and its derivatives from a slope.

#ifndef TAPEFLOW_SCALAR_COMPLEX_RULES_H_
#define TAPEFLOW_SCALAR_COMPLEX_RULES_H_

#include <cmath>
#include <complex>
#include <limits>
#include <numbers>

#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/complex.h"
#include "tapeflow/scalar/evaluate.h"
#include "tapeflow/scalar/slope_kind.h"

namespace tapeflow::internal::scalar {

template <class T>
std::complex<double> ComplexValue(const std::complex<T>& z) {
  return {ToDouble(z.real()), ToDouble(z.imag())};
}

template <Active A>
std::complex<typename A::Value> ComplexBeneath(const std::complex<A>& z) {
  return {z.real().value(), z.imag().value()};
}

// `y`, which depends on `z` by the Cauchy-Riemann equations.
template <Active A, class T>
std::complex<A> ChainComplex(const std::complex<T>& y,
                             const std::complex<T>& slope,
                             const std::complex<A>& z) {
  T along = slope.real();
  T across = slope.imag();
  SlopeKind kind = SlopeKind::kCurved;
  // A complex slope that is infinite has no direction, and so no finite part.
  if (!ieee::IsFinite(ToDouble(along)) || !ieee::IsFinite(ToDouble(across))) {
    if (IsModerate(ToDouble(y.real())) && IsModerate(ToDouble(y.imag())))
      kind = SlopeKind::kSingular;
    along = across =
        WithValue(T(along + across), std::numeric_limits<double>::quiet_NaN());
  }
  return {
      Layer<A>::Chain(y.real(), along, z.real(), T(-across), z.imag(), kind,
                      kind),
      Layer<A>::Chain(y.imag(), across, z.real(), along, z.imag(), kind, kind)};
}

// F is one of the structs below.
template <class F, class A>
std::complex<A> Holomorphic(const std::complex<A>& z) {
  if constexpr (Active<A>) {
    const auto at = ComplexBeneath(z);
    const auto y = Holomorphic<F>(at);
    return ChainComplex(y, F::Slope(at, y), z);
  } else {
    return F::Value(z);
  }
}

namespace holomorphic {

// The sign of a zero part chooses the side of a branch cut, and these keep it.
template <class Z>
Z OneMinus(const Z& z) {
  return {1 - z.real(), -z.imag()};
}
template <class Z>
Z TimesI(const Z& z) {
  return {-z.imag(), z.real()};
}

struct Cos;
struct Cosh;

// The slope is an expression of the operand z and the result y.
#define TAPEFLOW_HOLOMORPHIC(Name, function, ...)                              \
  struct Name {                                                                \
    template <class Z>                                                         \
    static Z Value(const Z& z) {                                               \
      return std::function(z);                                                 \
    }                                                                          \
    template <class Z>                                                         \
    static Z Slope([[maybe_unused]] const Z& z, [[maybe_unused]] const Z& y) { \
      return __VA_ARGS__;                                                      \
    }                                                                          \
  }

TAPEFLOW_HOLOMORPHIC(Exp, exp, y);
TAPEFLOW_HOLOMORPHIC(Log, log, 1.0 / z);
TAPEFLOW_HOLOMORPHIC(Log10, log10, std::numbers::log10e / z);
TAPEFLOW_HOLOMORPHIC(Sqrt, sqrt, 0.5 / y);
TAPEFLOW_HOLOMORPHIC(Sin, sin, Holomorphic<Cos>(z));
TAPEFLOW_HOLOMORPHIC(Cos, cos, -Holomorphic<Sin>(z));
TAPEFLOW_HOLOMORPHIC(Tan, tan, 1.0 + y * y);
TAPEFLOW_HOLOMORPHIC(Sinh, sinh, Holomorphic<Cosh>(z));
TAPEFLOW_HOLOMORPHIC(Cosh, cosh, Holomorphic<Sinh>(z));
TAPEFLOW_HOLOMORPHIC(Tanh, tanh, 1.0 - y * y);
TAPEFLOW_HOLOMORPHIC(Asin, asin,
                     1.0 / (Holomorphic<Sqrt>(OneMinus(z)) *
                            Holomorphic<Sqrt>(z + 1.0)));
TAPEFLOW_HOLOMORPHIC(Acos, acos, -Asin::Slope(z, y));
TAPEFLOW_HOLOMORPHIC(Asinh, asinh, Asin::Slope(TimesI(z), y));
TAPEFLOW_HOLOMORPHIC(Acosh, acosh,
                     1.0 / (Holomorphic<Sqrt>(z - 1.0) *
                            Holomorphic<Sqrt>(z + 1.0)));
TAPEFLOW_HOLOMORPHIC(Atanh, atanh, 1.0 / OneMinus(z) / (z + 1.0));
TAPEFLOW_HOLOMORPHIC(Atan, atan, Atanh::Slope(TimesI(z), y));

#undef TAPEFLOW_HOLOMORPHIC

}  // namespace holomorphic

// Whether `z` has a derivative in its outermost layer.
template <Active A>
bool Moves(const std::complex<A>& z) {
  return !Layer<A>::IsConstant(z.real()) || !Layer<A>::IsConstant(z.imag());
}

// z to the power w. As for real numbers, z⁰ is 1 with slope 0 at every z, and
// 0ʷ is 0 with slope 0 in w where Re w > 0.
template <class A>
std::complex<A> ComplexPower(const std::complex<A>& z,
                             const std::complex<A>& w) {
  if (IsConstantZero(w)) return 1.0;
  if constexpr (Active<A>) {
    using Z = std::complex<typename A::Value>;
    const Z base = ComplexBeneath(z);
    const Z exponent = ComplexBeneath(w);
    const Z y = ComplexPower(base, exponent);
    std::complex<A> result = y;
    if (Moves(z) && !IsConstantZero(exponent)) {
      result =
          ChainComplex(y, exponent * ComplexPower(base, exponent - 1.0), z);
    }
    // Each further derivative by z lowers the power in zʷ log z by one.
    const bool is_flat =
        z == 0 &&
        w.real() > (IsConstantZero(base) ? 0 : DerivativeOrder<A>() - 1);
    if (Moves(w) && !is_flat) {
      result += ChainComplex(Z(-0.0, -0.0),
                             y * Holomorphic<holomorphic::Log>(base), w);
    }
    return result;
  } else {
    if (z == A(0) && w.real() > 0) return 0.0;
    return w.imag() == 0 ? std::pow(z, w.real()) : std::pow(z, w);
  }
}

// By repeated squaring.
template <Active A>
std::complex<A> IntegerPower(std::complex<A> z, int n) {
  if (n < 0) z = 1.0 / z;
  std::complex<A> y = n % 2 != 0 ? z : std::complex<A>(1);
  while ((n /= 2) != 0) {
    z *= z;
    if (n % 2 != 0) y *= z;
  }
  return y;
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_COMPLEX_RULES_H_
