// The elementwise ops on scalars: their values, and the chain rule on the
// partials that base/ states for tensors and scalars alike.

#ifndef TAPEFLOW_SCALAR_EVALUATE_H_
#define TAPEFLOW_SCALAR_EVALUATE_H_

#include <cmath>
#include <concepts>
#include <type_traits>

#include "tapeflow/base/arithmetic.h"
#include "tapeflow/base/elementary.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/base/piecewise.h"
#include "tapeflow/base/rounding.h"
#include "tapeflow/base/special.h"
#include "tapeflow/base/special/log_gamma.h"
#include "tapeflow/base/special_families.h"
#include "tapeflow/base/special_values.h"
#include "tapeflow/base/transcendental.h"
#include "tapeflow/base/zero_rule.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/slope_kind.h"
#include "tapeflow/scalar/strict_double.h"

namespace tapeflow::internal {
namespace scalar {

TAPEFLOW_INLINE double Evaluate(formula::Neg /*op*/, double a) { return -a; }
TAPEFLOW_INLINE double Evaluate(formula::Add /*op*/, double a, double b) {
  return a + b;
}
TAPEFLOW_INLINE double Evaluate(formula::Sub /*op*/, double a, double b) {
  return a - b;
}
TAPEFLOW_INLINE double Evaluate(formula::Mul /*op*/, double a, double b) {
  return a * b;
}
TAPEFLOW_INLINE double Evaluate(formula::Div /*op*/, double a, double b) {
  return a / b;
}
TAPEFLOW_INLINE double Evaluate(formula::ChainMul /*op*/, double a, double b) {
  return ChainProduct(a, b);
}
inline double Evaluate(formula::Sigmoid /*op*/, double a) {
  return formula::sigmoid(a);
}
inline double Evaluate(formula::Round /*op*/, double a) {
  return std::nearbyint(a);
}
inline double Evaluate(formula::Polygamma /*op*/, double a, double order) {
  return PolygammaValue(static_cast<int>(order), a);
}
inline double Evaluate(formula::Ldexp /*op*/, double a, double exponent) {
  // Past this every double has overflowed or underflowed.
  constexpr double kEnough = 4096;
  if (ieee::IsNan(exponent)) return exponent;
  return std::ldexp(a,
                    static_cast<int>(std::fabs(exponent) < kEnough
                                         ? exponent
                                         : std::copysign(kEnough, exponent)));
}
template <std::same_as<formula::Lbeta> Op>
double Evaluate(Op /*op*/, double a, double b, double member) {
  return special::Derivative(
      []<class T>(const T& p, const T& q, const T&) {
        return special::Lbeta(p, q);
      },
      special::OrdersOf(member), {{special::Large(a), special::Large(b), {}}});
}

// The ops that are functions of <cmath>, as X(op, function).
// clang-format off
#define TAPEFLOW_UNARY_CMATH(X)                                          \
  X(Abs, fabs) X(Sqrt, sqrt) X(Cbrt, cbrt)                               \
  X(Exp, exp) X(Exp2, exp2) X(Expm1, expm1)                              \
  X(Log, log) X(Log2, log2) X(Log10, log10) X(Log1p, log1p)              \
  X(Sin, sin) X(Cos, cos) X(Tan, tan)                                    \
  X(Asin, asin) X(Acos, acos) X(Atan, atan)                              \
  X(Sinh, sinh) X(Cosh, cosh) X(Tanh, tanh)                              \
  X(Asinh, asinh) X(Acosh, acosh) X(Atanh, atanh)                        \
  X(Erf, erf) X(Erfc, erfc) X(Lgamma, lgamma) X(Tgamma, tgamma)
#define TAPEFLOW_BINARY_CMATH(X)                                         \
  X(Pow, pow) X(Atan2, atan2) X(Hypot, hypot) X(CopySign, copysign)      \
  X(Fmod, fmod) X(Remainder, remainder) X(Fdim, fdim)
// clang-format on

#define TAPEFLOW_EVALUATE(Op, function)                               \
  template <class... Doubles>                                         \
  TAPEFLOW_INLINE double Evaluate(formula::Op /*op*/, Doubles... x) { \
    return std::function(x...);                                       \
  }
TAPEFLOW_UNARY_CMATH(TAPEFLOW_EVALUATE)
TAPEFLOW_BINARY_CMATH(TAPEFLOW_EVALUATE)
TAPEFLOW_EVALUATE(Fma, fma)
#undef TAPEFLOW_EVALUATE

// fmax and fmin ignore a NaN operand, which -ffast-math does not guarantee.
template <OneOf<formula::Fmax, formula::Fmin> Op>
TAPEFLOW_INLINE double Evaluate(Op /*op*/, double a, double b) {
  if (MayCompareWrongly(a, b)) return ieee::IsNan(a) ? b : a;
  return std::is_same_v<Op, formula::Fmax> ? std::fmax(a, b) : std::fmin(a, b);
}

// The value of an operand beneath the layer A. A constant of A is unchanged.
template <class A, class X>
TAPEFLOW_INLINE decltype(auto) Beneath(const X& x) {
  if constexpr (std::is_same_v<X, A>) {
    return x.value();
  } else {
    return x;
  }
}

// The slope of Op in operand I.
template <class Op, int I, class T>
TAPEFLOW_INLINE auto SlopeOf(const formula::Point<T>& point) {
  if constexpr (kFastMath && std::is_same_v<T, double>) {
    auto slope = Op::template Partial<I, StrictDouble>(
        {Hidden(point.a), point.b, point.c, Hidden(point.y)});
    if constexpr (requires { slope.value(); }) {
      return slope.value();
    } else {
      return slope;
    }
  } else {
    return Op::template Partial<I>(point);
  }
}

// The scalars below are not const: GCC 12 keeps a const struct in memory once
// it has inlined the call that makes it.

// The value of the op, with the derivatives that come through operand I, which
// is the only active one.
template <class Op, int I, class A>
TAPEFLOW_INLINE A ChainThrough(const formula::Point<typename A::Value>& point,
                               const A& operand) {
  auto slope = SlopeOf<Op, I>(point);
  return Layer<A>::Chain(point.y, slope, operand,
                         BesideConstant(KindOf<Op, I, A>(point, slope)));
}

// The same through the first two operands.
template <class Op, class A>
TAPEFLOW_INLINE A ChainThrough(const formula::Point<typename A::Value>& point,
                               const A& a, const A& b) {
  auto p = SlopeOf<Op, 0>(point);
  auto q = SlopeOf<Op, 1>(point);
  return Layer<A>::Chain(point.y, p, a, q, b, KindOf<Op, 0, A>(point, p),
                         KindOf<Op, 1, A>(point, q));
}

// The same through three operands, of which constants cost nothing.
template <formula::IsCostly Op, class A>
A ChainSparingly(const formula::Point<typename A::Value>& point, const A& a,
                 const A& b, const A& c) {
  using T = typename A::Value;
  T p = Layer<A>::IsConstant(a) ? T(0) : SlopeOf<Op, 0>(point);
  T q = Layer<A>::IsConstant(b) ? T(0) : SlopeOf<Op, 1>(point);
  A by_two = Layer<A>::Chain(point.y, p, a, q, b, KindOf<Op, 0, A>(point, p),
                             KindOf<Op, 1, A>(point, q));
  if (Layer<A>::IsConstant(c)) return by_two;
  T r = SlopeOf<Op, 2>(point);
  return Layer<A>::Chain(point.y, formula::UnitSlope<1>{}, by_two, r, c,
                         SlopeKind::kMask, KindOf<Op, 2, A>(point, r));
}

template <class Op, class A>
TAPEFLOW_INLINE auto ApplyOp(const A& a) {
  if constexpr (Symbolic<A>) {
    return Layer<A>::template Apply<Op>(a);
  } else if constexpr (Active<A>) {
    using T = typename A::Value;
    T y = ApplyOp<Op>(a.value());
    const formula::Point<T> point = {a.value(), y, y, y};
    return ChainThrough<Op, 0>(point, a);
  } else {
    return Hidden(Evaluate(Op{}, Hidden(ToDouble(a))));
  }
}

template <class Op, class X, class Y>
TAPEFLOW_INLINE Deepest<X, Y> ApplyOp(const X& a, const Y& b) {
  using A = Deepest<X, Y>;
  if constexpr (Symbolic<A>) {
    return Layer<A>::template Apply<Op>(A(a), A(b));
  } else if constexpr (Active<A>) {
    using T = typename A::Value;
    T y = ApplyOp<Op>(Beneath<A>(a), Beneath<A>(b));
    const T& first = static_cast<const T&>(Beneath<A>(a));
    const T& second = static_cast<const T&>(Beneath<A>(b));
    const formula::Point<T> point = {first, second, y, y};
    if constexpr (!std::is_same_v<Y, A>) {
      return ChainThrough<Op, 0>(point, a);
    } else if constexpr (!std::is_same_v<X, A>) {
      return ChainThrough<Op, 1>(point, b);
    } else {
      return ChainThrough<Op>(point, a, b);
    }
  } else {
    return Hidden(
        Evaluate(Op{}, Hidden(ToDouble(a)), HiddenUnlessLiteral(ToDouble(b))));
  }
}

template <class Op, class A>
inline A ApplyOp(const A& a, const A& b, const A& c) {
  if constexpr (Symbolic<A>) {
    return Layer<A>::template Apply<Op>(a, b, c);
  } else if constexpr (Active<A>) {
    using T = typename A::Value;
    T y = ApplyOp<Op>(a.value(), b.value(), c.value());
    const formula::Point<T> point = {a.value(), b.value(), c.value(), y};
    if constexpr (formula::IsCostly<Op>) {
      return ChainSparingly<Op>(point, a, b, c);
    } else {
      A by_two = ChainThrough<Op>(point, a, b);
      return Layer<A>::Chain(y, formula::UnitSlope<1>{}, by_two,
                             SlopeOf<Op, 2>(point), c);
    }
  } else {
    return Evaluate(Op{}, a, b, c);
  }
}

// a b, or zero if either is.
template <class X, class Y>
TAPEFLOW_INLINE auto ChainTimes(const X& a, const Y& b) {
  return ApplyOp<formula::ChainMul>(a, b);
}

}  // namespace scalar

template <scalar::ScalarType T>
struct formula::Algebra<T> {
  TAPEFLOW_INLINE static T Like(const T& /*x*/, double value) { return value; }
  TAPEFLOW_INLINE static T Select(bool mask, const T& if_true,
                                  const T& if_false) {
    return mask ? if_true : if_false;
  }
  TAPEFLOW_INLINE static T ChainMul(const T& a, const T& b) {
    return scalar::ChainTimes(a, b);
  }
  template <class Op, class... Operands>
  static T ValueOf(const Operands&... operands) {
    if constexpr (HasPartials<Op>) {
      return scalar::ApplyOp<Op>(operands...);
    } else {
      return scalar::Evaluate(Op{}, ToDouble(operands)...);
    }
  }
};

template <>
struct formula::Algebra<scalar::StrictDouble> {
  using T = scalar::StrictDouble;

  static T Like(T /*x*/, double value) { return value; }
  static T Select(bool mask, T if_true, T if_false) {
    return mask ? if_true : if_false;
  }
  static T ChainMul(T a, T b) {
    return internal::ChainProduct(a.value(), b.value());
  }
  template <class Op, class... Operands>
  static T ValueOf(const Operands&... operands) {
    return Algebra<double>::ValueOf<Op>(operands.value()...);
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SCALAR_EVALUATE_H_
