// Elementwise ops with kinks or jumps, and what their derivatives are there.

#ifndef TAPEFLOW_BASE_PIECEWISE_H_
#define TAPEFLOW_BASE_PIECEWISE_H_

#include "tapeflow/base/formula.h"

namespace tapeflow::internal::formula {

// NaN has sign NaN.
struct Sign : PiecewiseConstant {
  static constexpr Signature kSignature = {.name = "Sign",
                                           .domain = Domain::kNumeric};
};

struct Abs {
  static constexpr Signature kSignature = {
      .name = "Abs", .domain = Domain::kNumeric, .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return sign(p.a);
  }
};

struct Relu {
  static constexpr Signature kSignature = {.name = "Relu",
                                           .domain = Domain::kNumeric,
                                           .reads = {kY},
                                           .selects = true};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return Indicator(p.y != 0, p.y);
  }
};

// The share of the gradient that `mine` gets of an extremum y: the operands
// that attain y split it equally, and a NaN attains it.
template <class T>
T ShareOfExtremum(const T& mine, const T& other, const T& y) {
  const T share = Select(other == y && mine == y, Like(y, 0.5), Like(y, 1));
  return Select(mine == y || isnan(mine), share, Like(y, 0));
}

struct Maximum {
  static constexpr Signature kSignature = {
      .name = "Maximum",
      .arity = 2,
      .domain = Domain::kNumeric,
      .reads = {kA | kB | kY, kA | kB | kY},
      .selects = true};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return I == 0 ? ShareOfExtremum(p.a, p.b, p.y)
                  : ShareOfExtremum(p.b, p.a, p.y);
  }
};

struct Minimum {
  static constexpr Signature kSignature = {
      .name = "Minimum",
      .arity = 2,
      .domain = Domain::kNumeric,
      .reads = {kA | kB | kY, kA | kB | kY},
      .selects = true};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return Maximum::Partial<I>(p);
  }
};

// min(max(a, b), c). On a bound, a keeps the whole gradient.
struct Clamp {
  static constexpr Signature kSignature = {
      .name = "Clamp",
      .arity = 3,
      .domain = Domain::kNumeric,
      .reads = {kA | kY, kA | kB | kY, kA | kB | kY},
      .selects = true};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    const auto passes = p.a == p.y || isnan(p.a);
    if constexpr (I == 0) {
      return Indicator(passes, p.y);
    } else {
      return Indicator(!passes && (I == 1 ? p.b == p.y : p.b != p.y), p.y);
    }
  }
};

struct Equal : PiecewiseConstant {
  static constexpr Signature kSignature = Predicate("Equal", 2, Domain::kAny);
};

struct NotEqual : PiecewiseConstant {
  static constexpr Signature kSignature =
      Predicate("NotEqual", 2, Domain::kAny);
};

struct Less : PiecewiseConstant {
  static constexpr Signature kSignature = Predicate("Less", 2, Domain::kAny);
};

struct LessEqual : PiecewiseConstant {
  static constexpr Signature kSignature =
      Predicate("LessEqual", 2, Domain::kAny);
};

struct IsNan : PiecewiseConstant {
  static constexpr Signature kSignature = {.name = "IsNan",
                                           .is_predicate = true};
};

struct LogicalAnd : PiecewiseConstant {
  static constexpr Signature kSignature =
      Predicate("LogicalAnd", 2, Domain::kBool);
};

struct LogicalOr : PiecewiseConstant {
  static constexpr Signature kSignature =
      Predicate("LogicalOr", 2, Domain::kBool);
};

struct LogicalXor : PiecewiseConstant {
  static constexpr Signature kSignature =
      Predicate("LogicalXor", 2, Domain::kBool);
};

struct LogicalNot : PiecewiseConstant {
  static constexpr Signature kSignature =
      Predicate("LogicalNot", 1, Domain::kBool);
};

using PiecewiseOps =
    OpList<Sign, Abs, Relu, Maximum, Minimum, Clamp, Equal, NotEqual, Less,
           LessEqual, IsNan, LogicalAnd, LogicalOr, LogicalXor, LogicalNot>;

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_PIECEWISE_H_
