// The functions of <cmath> on active scalars. Call them unqualified, as in
// `using std::sin; sin(x)`, so that the same code runs on `double`.

#ifndef TAPEFLOW_SCALAR_CMATH_H_
#define TAPEFLOW_SCALAR_CMATH_H_

#include <cmath>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/base/special.h"
#include "tapeflow/base/special/log_gamma.h"
#include "tapeflow/base/special_families.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/evaluate.h"
#include "tapeflow/scalar/operators.h"
#include "tapeflow/scalar/strict_double.h"
#include "tapeflow/scalar/where.h"

namespace tapeflow {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEFLOW_UNARY(Op, function)                                     \
  template <class A>                                                     \
  TAPEFLOW_INLINE A function(const internal::scalar::ActiveBase<A>& x) { \
    return internal::scalar::ApplyOp<internal::formula::Op>(             \
        static_cast<const A&>(x));                                       \
  }

#define TAPEFLOW_BINARY(Op, function)                                  \
  template <class X, class Y>                                          \
    requires internal::scalar::Mixable<X, Y>                           \
  TAPEFLOW_INLINE internal::scalar::Mixed<X, Y> function(const X& a,   \
                                                         const Y& b) { \
    return internal::scalar::ApplyOp<internal::formula::Op>(a, b);     \
  }

// A function whose result has no derivative.
#define TAPEFLOW_OF_VALUE(Result, function)                   \
  template <class A>                                          \
  Result function(const internal::scalar::ActiveBase<A>& x) { \
    return std::function(ToDouble(static_cast<const A&>(x))); \
  }

// A test of the number `v`, which holds under -ffast-math too.
#define TAPEFLOW_CLASSIFY(Result, function, test)             \
  template <class A>                                          \
  Result function(const internal::scalar::ActiveBase<A>& x) { \
    namespace ieee = internal::ieee;                          \
    const double v = ToDouble(static_cast<const A&>(x));      \
    return test;                                              \
  }

#define TAPEFLOW_OF_TWO_VALUES(function)                               \
  template <class X, class Y>                                          \
    requires internal::scalar::Mixable<X, Y>                           \
  bool function(const X& a, const Y& b) {                              \
    if (internal::scalar::MayCompareWrongly(ToDouble(a), ToDouble(b))) \
      return false;                                                    \
    return std::function(ToDouble(a), ToDouble(b));                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

// With derivatives of every order: abs, fabs, sqrt, cbrt, pow, hypot, the
// exponentials and logarithms, the circular and hyperbolic functions and their
// inverses, erf, erfc, lgamma, tgamma, copysign, fmod, remainder, fmax, fmin
// and fdim. sigmoid(x) is 1 / (1 + exp(-x)). Of two operands, one may be a
// number.
TAPEFLOW_UNARY_CMATH(TAPEFLOW_UNARY)
TAPEFLOW_UNARY(Abs, abs)
TAPEFLOW_UNARY(Sigmoid, sigmoid)
TAPEFLOW_BINARY_CMATH(TAPEFLOW_BINARY)
TAPEFLOW_BINARY(Fmax, fmax)
TAPEFLOW_BINARY(Fmin, fmin)

// These look at the value alone, and give a constant, an integer or a bool.
TAPEFLOW_OF_VALUE(A, ceil)
TAPEFLOW_OF_VALUE(A, floor)
TAPEFLOW_OF_VALUE(A, logb)
TAPEFLOW_OF_VALUE(A, nearbyint)
TAPEFLOW_OF_VALUE(A, rint)
TAPEFLOW_OF_VALUE(A, round)
TAPEFLOW_OF_VALUE(A, trunc)
TAPEFLOW_OF_VALUE(auto, ilogb)
TAPEFLOW_OF_VALUE(auto, llrint)
TAPEFLOW_OF_VALUE(auto, llround)
TAPEFLOW_OF_VALUE(auto, lrint)
TAPEFLOW_OF_VALUE(auto, lround)
TAPEFLOW_OF_VALUE(bool, signbit)

TAPEFLOW_CLASSIFY(bool, isfinite, ieee::IsFinite(v))
TAPEFLOW_CLASSIFY(bool, isinf, ieee::IsInfinite(v))
TAPEFLOW_CLASSIFY(bool, isnan, ieee::IsNan(v))
TAPEFLOW_CLASSIFY(bool, isnormal, ieee::IsFinite(v) && std::isnormal(v))
TAPEFLOW_CLASSIFY(int, fpclassify,
                  ieee::IsNan(v)        ? FP_NAN
                  : ieee::IsInfinite(v) ? FP_INFINITE
                                        : std::fpclassify(v))

TAPEFLOW_OF_TWO_VALUES(isgreater)
TAPEFLOW_OF_TWO_VALUES(isgreaterequal)
TAPEFLOW_OF_TWO_VALUES(isless)
TAPEFLOW_OF_TWO_VALUES(islessequal)
TAPEFLOW_OF_TWO_VALUES(islessgreater)

template <class X, class Y>
  requires internal::scalar::Mixable<X, Y>
bool isunordered(const X& a, const Y& b) {
  return internal::ieee::IsNan(ToDouble(a)) ||
         internal::ieee::IsNan(ToDouble(b));
}

#undef TAPEFLOW_UNARY
#undef TAPEFLOW_BINARY
#undef TAPEFLOW_OF_VALUE
#undef TAPEFLOW_CLASSIFY
#undef TAPEFLOW_OF_TWO_VALUES

// -1, 0 or 1, and NaN for NaN.
template <class A>
A sign(const internal::scalar::ActiveBase<A>& x) {
  const double value = ToDouble(static_cast<const A&>(x));
  return internal::ieee::IsNan(value) ? value : internal::formula::sign(value);
}

// std::min and std::max, for operands of two types. A tie gives the first.
template <class X, class Y>
  requires internal::scalar::Mixable<X, Y>
internal::scalar::Mixed<X, Y> min(const X& a, const Y& b) {
  return Where(b < a, b, a);
}

template <class X, class Y>
  requires internal::scalar::Mixable<X, Y>
internal::scalar::Mixed<X, Y> max(const X& a, const Y& b) {
  return Where(a < b, b, a);
}

namespace internal::scalar {

template <class X, class Y, class Z>
concept MixableThree = (Mixable<X, Y> || Mixable<X, Z>) &&
                       (Plain<Y> || Active<Y>) && (Plain<Z> || Active<Z>);

// |x|, for a comparison. A Symbol's must be a node, and any other's a double,
// which records nothing.
template <ScalarType A>
auto Magnitude(const A& x) {
  if constexpr (Symbolic<A>) {
    return fabs(x);
  } else {
    return std::fabs(ToDouble(x));
  }
}

// `x` with its derivatives, and a value that differs only by rounding.
template <ScalarType A>
A WithValue(const A& x, double value) {
  if constexpr (Active<A>) {
    return Layer<A>::Chain(WithValue(x.value(), value), formula::UnitSlope<1>{},
                           x);
  } else {
    return value;
  }
}

}  // namespace internal::scalar

// From here on each is its namesake in std, with the derivatives of the formula
// that it stands for. Any but one of the operands may be plain numbers.

template <class X, class Y, class Z>
  requires internal::scalar::MixableThree<X, Y, Z>
auto fma(const X& a, const Y& b, const Z& c) {
  using A = internal::scalar::Deepest<X, Y, Z>;
  return internal::scalar::ApplyOp<internal::formula::Fma>(A(a), A(b), A(c));
}

template <class X, class Y, class Z>
  requires internal::scalar::MixableThree<X, Y, Z>
auto hypot(const X& a, const Y& b, const Z& c) {
  using A = internal::scalar::Deepest<X, Y, Z>;
  // In one fixed order, nested calls would be singular all along an axis.
  const auto a_is_small =
      internal::scalar::Magnitude(A(a)) < internal::scalar::Magnitude(A(c));
  const A length = hypot(hypot(Where(a_is_small, A(c), A(a)), b),
                         Where(a_is_small, A(a), A(c)));
  if constexpr (internal::scalar::Symbolic<A>) {
    return length;
  } else {
    return internal::scalar::WithValue(
        length, std::hypot(ToDouble(a), ToDouble(b), ToDouble(c)));
  }
}

template <class X, class Y, class Z>
  requires internal::scalar::MixableThree<X, Y, Z>
auto lerp(const X& a, const Y& b, const Z& t) {
  // As doubles, since b - a would wrap or round in other plain types.
  const internal::scalar::Deepest<X>& from = a;
  const auto y = from + t * (b - from);
  if constexpr (internal::scalar::Symbolic<
                    internal::scalar::Deepest<X, Y, Z>>) {
    // From the nearer end, which makes both ends exact.
    return Where(t < 0.5, y, b - (1 - t) * (b - from));
  } else {
    return internal::scalar::WithValue(
        y, std::lerp(ToDouble(a), ToDouble(b), ToDouble(t)));
  }
}

// On a bound, `x` keeps the derivative.
template <class X, class Y, class Z>
  requires internal::scalar::MixableThree<X, Y, Z>
auto clamp(const X& x, const Y& low, const Z& high) {
  using A = internal::scalar::Deepest<X, Y, Z>;
  return A(Where(x < low, low, Where(high < x, high, x)));
}

// It is NaN if an operand is negative.
template <class X, class Y>
  requires internal::scalar::Mixable<X, Y>
auto beta(const X& a, const Y& b) {
  namespace scalar = internal::scalar;
  using A = scalar::Mixed<X, Y>;
  const A y = exp(scalar::ApplyOp<internal::formula::Lbeta>(A(a), A(b), A(0)));
  if constexpr (scalar::Symbolic<A>) {
    return y;
  } else {
    // The exponential magnifies the rounding of the logarithm.
    const long double logarithm =
        internal::special::Lbeta<long double>(ToDouble(a), ToDouble(b));
    return scalar::WithValue(y, static_cast<double>(std::exp(logarithm)));
  }
}

template <internal::scalar::Active A>
A ldexp(const A& x, int exponent) {
  return internal::scalar::ApplyOp<internal::formula::Ldexp>(x, exponent);
}

template <internal::scalar::Active A>
A scalbn(const A& x, int exponent) {
  return ldexp(x, exponent);
}

template <internal::scalar::Active A>
A scalbln(const A& x, long exponent) {
  // Past this every double has overflowed or underflowed.
  constexpr long kEnough = 4096;
  return ldexp(x, static_cast<int>(exponent > kEnough    ? kEnough
                                   : exponent < -kEnough ? -kEnough
                                                         : exponent));
}

template <internal::scalar::Active A>
A frexp(const A& x, int* exponent) {
  (void)std::frexp(ToDouble(x), exponent);
  return ldexp(x, -*exponent);
}

// The fraction has the derivatives, and `*whole` is a constant.
template <internal::scalar::Active A, class Whole>
  requires internal::scalar::ScalarType<Whole>
A modf(const A& x, Whole* whole) {
  double integral = 0;
  const A fraction =
      internal::scalar::WithValue(x, std::modf(ToDouble(x), &integral));
  *whole = integral;
  return fraction;
}

template <class X, class Y>
  requires internal::scalar::Mixable<X, Y>
auto remquo(const X& a, const Y& b, int* quotient) {
  (void)std::remquo(ToDouble(a), ToDouble(b), quotient);
  return remainder(a, b);
}

// These two keep the derivatives of `from`.
template <class X, class Y>
  requires internal::scalar::Mixable<X, Y>
auto nextafter(const X& from, const Y& to) {
  return internal::scalar::WithValue(
      internal::scalar::Deepest<X, Y>(from),
      std::nextafter(ToDouble(from), ToDouble(to)));
}

template <internal::scalar::Active A>
A nexttoward(const A& from, long double to) {
  return internal::scalar::WithValue(from, std::nexttoward(ToDouble(from), to));
}

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_CMATH_H_
