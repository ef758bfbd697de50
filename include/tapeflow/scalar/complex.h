// std::complex of an active scalar. The standard specifies the class only for
// floating-point types, and the libraries' general version overflows in a
// division and does not mix with `double`.

#ifndef TAPEFLOW_SCALAR_COMPLEX_H_
#define TAPEFLOW_SCALAR_COMPLEX_H_

#include <cmath>
#include <complex>
#include <type_traits>

#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/operators.h"

namespace tapeflow::internal::scalar {

template <class X>
inline constexpr bool kIsComplex = false;
template <class T>
inline constexpr bool kIsComplex<std::complex<T>> = true;

template <class X>
concept ActiveComplex = kIsComplex<X> && Active<typename X::value_type>;

// A number, real or complex, that is a constant to the layer A.
template <class X, class A>
concept ConstantOperand =
    Within<X, typename A::Value> ||
    (kIsComplex<X> && Within<typename X::value_type, typename A::Value>);

// IsStructuralZero, for a number that is real or complex.
template <class X>
bool IsConstantZero(const X& x) {
  if constexpr (kIsComplex<X>) {
    return IsStructuralZero(x.real()) && IsStructuralZero(x.imag());
  } else {
    return IsStructuralZero(x);
  }
}

}  // namespace tapeflow::internal::scalar

// NOLINTBEGIN(readability-identifier-naming, google-explicit-constructor)
template <tapeflow::internal::scalar::Active A>
class std::complex<A> {
 public:
  using value_type = A;

  constexpr complex(const A& re = A(), const A& im = A()) : re_(re), im_(im) {}
  template <tapeflow::internal::scalar::Within<typename A::Value> U>
  constexpr complex(const U& re) : re_(re) {}
  template <tapeflow::internal::scalar::Within<typename A::Value> U>
  constexpr complex(const complex<U>& z) : re_(z.real()), im_(z.imag()) {}

  constexpr A real() const { return re_; }
  constexpr A imag() const { return im_; }
  constexpr void real(const A& re) { re_ = re; }
  constexpr void imag(const A& im) { im_ = im; }

  complex& operator+=(const A& x) { return *this = {re_ + x, im_}; }
  complex& operator-=(const A& x) { return *this = {re_ - x, im_}; }
  complex& operator*=(const A& x) { return *this = {re_ * x, im_ * x}; }
  complex& operator/=(const A& x) { return *this = {re_ / x, im_ / x}; }

  template <class U>
  complex& operator+=(const complex<U>& z) {
    return *this = {re_ + z.real(), im_ + z.imag()};
  }
  template <class U>
  complex& operator-=(const complex<U>& z) {
    return *this = {re_ - z.real(), im_ - z.imag()};
  }
  template <class U>
  complex& operator*=(const complex<U>& z) {
    return *this = {re_ * z.real() - im_ * z.imag(),
                    re_ * z.imag() + im_ * z.real()};
  }
  // Smith's method, which never squares the divisor. Its two branches are the
  // same function, so either gives the derivatives.
  template <class U>
  complex& operator/=(const complex<U>& z) {
    using Part = tapeflow::internal::scalar::Deepest<U>;
    const Part c = z.real();
    const Part d = z.imag();
    using tapeflow::internal::scalar::Magnitude;
    if (Magnitude(c) >= Magnitude(d)) {
      const Part ratio = d / c;
      const Part scale = c + d * ratio;
      return *this = {(re_ + im_ * ratio) / scale, (im_ - re_ * ratio) / scale};
    }
    const Part ratio = c / d;
    const Part scale = d + c * ratio;
    return *this = {(re_ * ratio + im_) / scale, (im_ * ratio - re_) / scale};
  }

  // The library has the operators whose operands are all of A.
  // NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEFLOW_MIXED(symbol)                                   \
  template <tapeflow::internal::scalar::ConstantOperand<A> X>    \
  friend complex operator symbol(complex z, const X& x) {        \
    return z symbol## = x;                                       \
  }                                                              \
  template <tapeflow::internal::scalar::ConstantOperand<A> X>    \
  friend complex operator symbol(const X& x, const complex& z) { \
    if constexpr (tapeflow::internal::scalar::kIsComplex<X>) {   \
      return complex(x) symbol z;                                \
    } else {                                                     \
      return A(x) symbol z;                                      \
    }                                                            \
  }
  // NOLINTEND(bugprone-macro-parentheses)
  TAPEFLOW_MIXED(+)
  TAPEFLOW_MIXED(-)
  TAPEFLOW_MIXED(*)
  TAPEFLOW_MIXED(/)
#undef TAPEFLOW_MIXED

  template <tapeflow::internal::scalar::ConstantOperand<A> X>
  friend constexpr bool operator==(const complex& z, const X& x) {
    return z == complex(x);
  }

  // libstdc++'s functions ask for this.
  // NOLINTNEXTLINE(bugprone-reserved-identifier)
  constexpr complex __rep() const { return *this; }

 private:
  A re_;
  A im_ = {};
};
// NOLINTEND(readability-identifier-naming, google-explicit-constructor)

#endif  // TAPEFLOW_SCALAR_COMPLEX_H_
