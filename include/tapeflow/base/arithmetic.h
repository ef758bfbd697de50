// Arithmetic, roots and powers, with their derivatives.

#ifndef TAPEFLOW_BASE_ARITHMETIC_H_
#define TAPEFLOW_BASE_ARITHMETIC_H_

#include "tapeflow/base/formula.h"

namespace tapeflow::internal::formula {

struct Neg {
  static constexpr Signature kSignature = {.name = "Neg",
                                           .domain = Domain::kNumeric,
                                           .linearity = Linearity::kLinear};
  template <int I, class T>
  static auto Partial(const Point<T>& /*p*/) {
    return UnitSlope<-1>{};
  }
};

struct Add {
  static constexpr Signature kSignature = {.name = "Add",
                                           .arity = 2,
                                           .domain = Domain::kNumeric,
                                           .linearity = Linearity::kLinear};
  template <int I, class T>
  static auto Partial(const Point<T>& /*p*/) {
    return UnitSlope<1>{};
  }
};

struct Sub {
  static constexpr Signature kSignature = {.name = "Sub",
                                           .arity = 2,
                                           .domain = Domain::kNumeric,
                                           .linearity = Linearity::kLinear};
  template <int I, class T>
  static auto Partial(const Point<T>& /*p*/) {
    return UnitSlope<I == 0 ? 1 : -1>{};
  }
};

struct Mul {
  static constexpr Signature kSignature = {.name = "Mul",
                                           .arity = 2,
                                           .domain = Domain::kNumeric,
                                           .reads = {kB, kA},
                                           .linearity = Linearity::kBilinear};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return I == 0 ? p.b : p.a;
  }
};

// The product of the chain rule. It is differentiated as a product and not as
// a mask, because a zero factor can have a slope that is not zero.
struct ChainMul {
  static constexpr Signature kSignature = {.name = "ChainMul",
                                           .arity = 2,
                                           .reads = {kB, kA},
                                           .linearity = Linearity::kBilinear};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return I == 0 ? p.b : p.a;
  }
};

// -a/b² is written -y/b, since b² overflows or underflows first.
struct Div {
  static constexpr Signature kSignature = {.name = "Div",
                                           .arity = 2,
                                           .reads = {kB, kB | kY},
                                           .linearity = Linearity::kInFirst};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    if constexpr (I == 0) {
      return 1 / p.b;
    } else {
      return -p.y / p.b;
    }
  }
};

struct Square {
  static constexpr Signature kSignature = {
      .name = "Square", .domain = Domain::kNumeric, .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 2 * p.a;
  }
};

// The root of -0 is -0, and its slope is still +∞.
struct Sqrt {
  static constexpr Signature kSignature = {.name = "Sqrt",
                                           .reads = {kY},
                                           .singular = Singular::kAtZeroResult,
                                           .c99 = "sqrt$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 0.5 / abs(p.y);
  }
};

// The chain products give a⁰ slope 0 in a, and 0ᵇ slope 0 in b, at every order.
struct Pow {
  static constexpr Signature kSignature = {.name = "Pow",
                                           .arity = 2,
                                           .reads = {kA | kB, kA | kY},
                                           .singular = Singular::kAtRootOfZero,
                                           .c99 = "pow$f(a, b)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    if constexpr (I == 0) {
      return ChainProduct(p.b, pow(p.a, p.b - 1));
    } else {
      return ChainProduct(p.y, log(p.a));
    }
  }
};

using ArithmeticOps =
    OpList<Neg, Add, Sub, Mul, ChainMul, Div, Square, Sqrt, Pow>;

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_ARITHMETIC_H_
