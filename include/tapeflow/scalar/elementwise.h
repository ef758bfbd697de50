// The elementwise ops of tensors on doubles and active scalars, with the same
// names, values and derivatives. Numbers alone give a double, or a bool.

#ifndef TAPEFLOW_SCALAR_ELEMENTWISE_H_
#define TAPEFLOW_SCALAR_ELEMENTWISE_H_

#include <cmath>
#include <concepts>
#include <type_traits>

#include "tapeflow/base/elementwise.h"
#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special_values.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/evaluate_elementwise.h"
#include "tapeflow/scalar/overloads.h"
#include "tapeflow/scalar/strict_double.h"

namespace tapeflow {
namespace internal::scalar {

// Three doubles are not checked, since the same template may run with bounds
// that are active and that cross.
template <class X, class Y, class Z>
auto CheckedClamp(const X& x, const Y& low, const Z& high) {
  if constexpr (Active<X> && !Active<Y> && !Active<Z>) {
    if (low > high) {
      ThrowError(ErrorCode::kInvalidArgument, "Clamp", "the low bound, ", low,
                 ", must not be above the high one, ", high);
    }
  }
  return Elementwise<formula::Clamp>(x, low, high);
}

template <class X>
X CheckedPolygamma(int n, const X& x) {
  if (n < 0 || n > kMaxPolygammaOrder) {
    ThrowError(ErrorCode::kInvalidArgument, "Polygamma",
               "the order must be from 0 to ", kMaxPolygammaOrder, ", got ", n);
  }
  return Elementwise<formula::Polygamma>(x, static_cast<double>(n));
}

template <class X>
X GeluWith(const X& x, GeluOptions options) {
  return options.approximate ? Elementwise<formula::GeluTanh>(x)
                             : Elementwise<formula::Gelu>(x);
}

// `x`, or for a double beside another a type that compares with a NaN rightly.
template <class Other, class X>
TAPEFLOW_INLINE decltype(auto) Comparable(const X& x) {
  if constexpr (Active<X> || Active<Other>) {
    return x;
  } else {
    return StrictDouble(x);
  }
}

// The tests of <cmath> on doubles, beside those that active scalars bring.
namespace tests {
inline bool isnan(double x) { return ieee::IsNan(x); }
inline bool isinf(double x) { return ieee::IsInfinite(x); }
inline bool isfinite(double x) { return ieee::IsFinite(x); }
inline bool signbit(double x) { return std::signbit(x); }
template <class X>
auto IsNan(const X& x) {
  return isnan(x);
}
template <class X>
auto IsInf(const X& x) {
  return isinf(x);
}
template <class X>
auto IsFinite(const X& x) {
  return isfinite(x);
}
template <class X>
auto SignBit(const X& x) {
  return signbit(x);
}
}  // namespace tests

// A bool, or what stands for one under Trace.
template <class T>
concept Truth = std::same_as<T, bool> || requires { T::kIsCondition; };

// Only two of the latter give another, and so record no branch.
template <class X, class Y>
using CommonTruth = std::conditional_t<std::same_as<X, Y>, X, bool>;

}  // namespace internal::scalar

// The ops that are just their formulas.
// clang-format off
#define TAPEFLOW_UNARY_OPS(X)                                                 \
  X(Neg) X(Square) X(Sqrt) X(Rsqrt) X(Cbrt) X(Exp) X(Exp2) X(Expm1) X(Log)    \
  X(Log2) X(Log10) X(Log1p) X(Sin) X(Cos) X(Tan) X(Asin) X(Acos) X(Atan)      \
  X(Sinh) X(Cosh) X(Tanh) X(Asinh) X(Acosh) X(Atanh) X(Sigmoid) X(Softplus)   \
  X(Silu) X(Relu) X(Abs) X(Sign) X(Floor) X(Ceil) X(Trunc) X(Round)           \
  X(RoundHalfAway) X(Erf) X(Erfc) X(NormalCdf) X(LogNormalCdf)                \
  X(InverseNormalCdf) X(Tgamma) X(Lgamma)
#define TAPEFLOW_BINARY_OPS(X)                                                \
  X(Add) X(Sub) X(Mul) X(Div) X(ChainMul) X(Pow) X(Hypot) X(Atan2)            \
  X(LogAddExp) X(LeakyRelu) X(Maximum) X(Minimum) X(Fmax) X(Fmin) X(Fdim)     \
  X(CopySign) X(Ldexp) X(FloorDiv) X(Mod) X(Fmod) X(Remainder)
// clang-format on

#define TAPEFLOW_UNARY(Op) \
  TAPEFLOW_OF_ONE_SCALAR(Op, Elementwise<formula::Op>(a))
#define TAPEFLOW_BINARY(Op) \
  TAPEFLOW_OF_TWO_SCALARS(Op, Elementwise<formula::Op>(a, b))
#define TAPEFLOW_COMPARISON(Op, symbol) \
  TAPEFLOW_OF_TWO_SCALARS(Op, Comparable<Y>(a) symbol Comparable<X>(b))

TAPEFLOW_UNARY_OPS(TAPEFLOW_UNARY)
TAPEFLOW_BINARY_OPS(TAPEFLOW_BINARY)

TAPEFLOW_OF_ONE_SCALAR(Reciprocal, Elementwise<formula::Div>(1.0, a))
TAPEFLOW_OF_ONE_SCALAR(LogSigmoid, -Elementwise<formula::Softplus>(-a))
TAPEFLOW_OF_ONE_SCALAR(LeakyRelu, Elementwise<formula::LeakyRelu>(a, 0.01))
TAPEFLOW_OF_ONE_SCALAR(Digamma, Elementwise<formula::Polygamma>(a, 0.0))
TAPEFLOW_OF_ONE_SCALAR(Sinc, Elementwise<formula::Sinc>(a, 0.0))
TAPEFLOW_OF_THREE_SCALARS(Fma, Elementwise<formula::Fma>(a, b, c))
TAPEFLOW_OF_THREE_SCALARS(Clamp, CheckedClamp(a, b, c))

TAPEFLOW_COMPARISON(Equal, ==)
TAPEFLOW_COMPARISON(NotEqual, !=)
TAPEFLOW_COMPARISON(Less, <)
TAPEFLOW_COMPARISON(LessEqual, <=)
TAPEFLOW_COMPARISON(Greater, >)
TAPEFLOW_COMPARISON(GreaterEqual, >=)

TAPEFLOW_OF_ONE_SCALAR(IsNan, tests::IsNan(a))
TAPEFLOW_OF_ONE_SCALAR(IsInf, tests::IsInf(a))
TAPEFLOW_OF_ONE_SCALAR(IsFinite, tests::IsFinite(a))
TAPEFLOW_OF_ONE_SCALAR(SignBit, tests::SignBit(a))

#undef TAPEFLOW_UNARY_OPS
#undef TAPEFLOW_BINARY_OPS
#undef TAPEFLOW_UNARY
#undef TAPEFLOW_BINARY
#undef TAPEFLOW_COMPARISON

template <class D = double>
D Polygamma(int n, long double x) {
  return internal::scalar::CheckedPolygamma(n, static_cast<D>(x));
}
template <class A>
A Polygamma(int n, const internal::scalar::ActiveBase<A>& x) {
  return internal::scalar::CheckedPolygamma(n, static_cast<const A&>(x));
}

template <class D = double>
D Gelu(long double x, GeluOptions options = {}) {
  return internal::scalar::GeluWith(static_cast<D>(x), options);
}
template <class A>
A Gelu(const internal::scalar::ActiveBase<A>& x, GeluOptions options = {}) {
  return internal::scalar::GeluWith(static_cast<const A&>(x), options);
}

template <internal::scalar::Truth X>
X LogicalNot(const X& a) {
  return !a;
}
template <internal::scalar::Truth X, internal::scalar::Truth Y>
internal::scalar::CommonTruth<X, Y> LogicalAnd(const X& a, const Y& b) {
  return a & b;
}
template <internal::scalar::Truth X, internal::scalar::Truth Y>
internal::scalar::CommonTruth<X, Y> LogicalOr(const X& a, const Y& b) {
  return a | b;
}
template <internal::scalar::Truth X, internal::scalar::Truth Y>
internal::scalar::CommonTruth<X, Y> LogicalXor(const X& a, const Y& b) {
  return LogicalAnd(LogicalOr(a, b), !LogicalAnd(a, b));
}

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_ELEMENTWISE_H_
