// The functions of <complex> on active scalars. The libraries' general versions
// take short cuts where a part is zero, which lose that part's derivative.
// These are in namespace std because programs write std::sqrt(z).

#ifndef TAPEFLOW_SCALAR_COMPLEX_MATH_H_
#define TAPEFLOW_SCALAR_COMPLEX_MATH_H_

#include <cmath>
#include <complex>
#include <type_traits>

#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/complex.h"
#include "tapeflow/scalar/complex_rules.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/reverse.h"

// X(struct, function) for each function that has a slope.
// clang-format off
#define TAPEFLOW_HOLOMORPHIC_FUNCTIONS(X)                      \
  X(Exp, exp) X(Log, log) X(Log10, log10) X(Sqrt, sqrt)        \
  X(Sin, sin) X(Cos, cos) X(Tan, tan)                          \
  X(Sinh, sinh) X(Cosh, cosh) X(Tanh, tanh)                    \
  X(Asin, asin) X(Acos, acos) X(Atan, atan)                    \
  X(Asinh, asinh) X(Acosh, acosh) X(Atanh, atanh)
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-reserved-identifier)

// A template that was defined before this header, and writes std::sqrt(z), sees
// only the library's function. That of libstdc++ calls __complex_sqrt, which
// argument-dependent lookup finds here.
#ifdef __GLIBCXX__
namespace tapeflow {

#define TAPEFLOW_HOOK(Name, function)                   \
  template <internal::scalar::Active A>                 \
  auto __complex_##function(const std::complex<A>& z) { \
    return function(z);                                 \
  }
TAPEFLOW_HOLOMORPHIC_FUNCTIONS(TAPEFLOW_HOOK)
TAPEFLOW_HOOK(Abs, abs)
#undef TAPEFLOW_HOOK

template <internal::scalar::Active A>
auto __complex_pow(const std::complex<A>& z, const std::complex<A>& w) {
  return internal::scalar::ComplexPower(z, w);
}

}  // namespace tapeflow

// Two forms of its pow have no such call. One drops the derivative of a zero
// imaginary part, and the other takes a `double` exponent for an int. They are
// refused for the scalars that the transforms make for first and second orders.
#define TAPEFLOW_UNAVAILABLE                                                  \
  __attribute__((unavailable(                                                 \
      "tapeflow: include <tapeflow/scalar.h> before the template that calls " \
      "std::pow on a complex number, or call pow unqualified")))
#define TAPEFLOW_REFUSE(...)                                                 \
  template <>                                                                \
  TAPEFLOW_UNAVAILABLE complex<__VA_ARGS__> pow(const complex<__VA_ARGS__>&, \
                                                int);                        \
  template <>                                                                \
  TAPEFLOW_UNAVAILABLE complex<__VA_ARGS__> pow(const complex<__VA_ARGS__>&, \
                                                const __VA_ARGS__&);
#define TAPEFLOW_REFUSE_WIDTH(kWidth)             \
  TAPEFLOW_REFUSE(tapeflow::Dual<double, kWidth>) \
  TAPEFLOW_REFUSE(tapeflow::Reverse<tapeflow::Dual<double, kWidth>>)
#define TAPEFLOW_REFUSE_WIDTHS(kFrom) \
  TAPEFLOW_REFUSE_WIDTH(kFrom + 2)    \
  TAPEFLOW_REFUSE_WIDTH(kFrom + 4)    \
  TAPEFLOW_REFUSE_WIDTH(kFrom + 6) TAPEFLOW_REFUSE_WIDTH(kFrom + 8)

namespace std {
TAPEFLOW_REFUSE(tapeflow::Real)
TAPEFLOW_REFUSE(tapeflow::Reverse<tapeflow::Real>)
TAPEFLOW_REFUSE(tapeflow::Dual<tapeflow::Real>)
TAPEFLOW_REFUSE(tapeflow::Dual<tapeflow::Dual<double>>)
TAPEFLOW_REFUSE_WIDTH(1)
TAPEFLOW_REFUSE_WIDTHS(0)
TAPEFLOW_REFUSE_WIDTHS(8)
TAPEFLOW_REFUSE_WIDTHS(16)
TAPEFLOW_REFUSE_WIDTHS(24)
}  // namespace std

#undef TAPEFLOW_UNAVAILABLE
#undef TAPEFLOW_REFUSE
#undef TAPEFLOW_REFUSE_WIDTH
#undef TAPEFLOW_REFUSE_WIDTHS
#endif  // __GLIBCXX__

// Each returns `auto`, since GCC 12 leaves constraints out of a symbol's name,
// and would otherwise give it the name of the library's function.
namespace std {

#define TAPEFLOW_OVERLOAD(Name, function)                     \
  template <tapeflow::internal::scalar::Active A>             \
  auto function(const complex<A>& z) {                        \
    namespace scalar = tapeflow::internal::scalar;            \
    return scalar::Holomorphic<scalar::holomorphic::Name>(z); \
  }
TAPEFLOW_HOLOMORPHIC_FUNCTIONS(TAPEFLOW_OVERLOAD)
#undef TAPEFLOW_OVERLOAD
#undef TAPEFLOW_HOLOMORPHIC_FUNCTIONS

// NOLINTEND(bugprone-macro-parentheses, bugprone-reserved-identifier)

template <tapeflow::internal::scalar::Active A>
auto abs(const complex<A>& z) {
  return tapeflow::hypot(z.real(), z.imag());
}

template <tapeflow::internal::scalar::Active A>
auto proj(const complex<A>& z) {
  using tapeflow::internal::ieee::IsInfinite;
  const complex<double> value = tapeflow::internal::scalar::ComplexValue(z);
  const bool is_infinite = IsInfinite(value.real()) || IsInfinite(value.imag());
  return is_infinite ? complex<A>(proj(value)) : z;
}

// The length and the angle may have two types.
template <class X, class Y>
  requires(tapeflow::internal::scalar::Mixable<X, Y> && !is_same_v<X, Y>)
auto polar(const X& length, const Y& angle) {
  using A = tapeflow::internal::scalar::Mixed<X, Y>;
  return complex<A>(length * cos(angle), length * sin(angle));
}

template <tapeflow::internal::scalar::Active A>
auto pow(const complex<A>& z, int n) {
  return tapeflow::internal::scalar::IntegerPower(z, n);
}

template <tapeflow::internal::scalar::Active A>
auto pow(const complex<A>& z, const A& w) {
  return tapeflow::internal::scalar::ComplexPower<A>(z, w);
}

template <tapeflow::internal::scalar::Active A>
auto pow(const A& z, const complex<A>& w) {
  return tapeflow::internal::scalar::ComplexPower<A>(z, w);
}

template <tapeflow::internal::scalar::Active A>
auto pow(const complex<A>& z, const complex<A>& w) {
  return tapeflow::internal::scalar::ComplexPower(z, w);
}

template <tapeflow::internal::scalar::Active A,
          tapeflow::internal::scalar::ConstantOperand<A> X>
auto pow(const complex<A>& z, const X& w) {
  return tapeflow::internal::scalar::ComplexPower<A>(z, w);
}

template <tapeflow::internal::scalar::Active A,
          tapeflow::internal::scalar::ConstantOperand<A> X>
auto pow(const X& z, const complex<A>& w) {
  return tapeflow::internal::scalar::ComplexPower<A>(z, w);
}

}  // namespace std

#endif  // TAPEFLOW_SCALAR_COMPLEX_MATH_H_
