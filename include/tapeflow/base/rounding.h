// Rounding, remainders and the parts of a floating-point number.

#ifndef TAPEFLOW_BASE_ROUNDING_H_
#define TAPEFLOW_BASE_ROUNDING_H_

#include "tapeflow/base/formula.h"

namespace tapeflow::internal::formula {

struct Floor : PiecewiseConstant {
  static constexpr Signature kSignature = {.name = "Floor",
                                           .c99 = "floor$f(a)"};
};

struct Ceil : PiecewiseConstant {
  static constexpr Signature kSignature = {.name = "Ceil", .c99 = "ceil$f(a)"};
};

struct Trunc : PiecewiseConstant {
  static constexpr Signature kSignature = {.name = "Trunc",
                                           .c99 = "trunc$f(a)"};
};

// Halves go to the even neighbour.
struct Round : PiecewiseConstant {
  static constexpr Signature kSignature = {.name = "Round"};
};

struct RoundHalfAway : PiecewiseConstant {
  static constexpr Signature kSignature = {.name = "RoundHalfAway"};
};

struct FloorDiv : PiecewiseConstant {
  static constexpr Signature kSignature = {
      .name = "FloorDiv", .arity = 2, .domain = Domain::kNumeric};
};

// The slopes of y = a - n b, for a whole n. That is recovered from y, because
// the rounded a / b can lie on the other side of a jump.
struct RemainderSlopes {
  template <int I, class T>
  static auto Partial(const Point<T>& p) {
    if constexpr (I == 0) {
      return UnitSlope<1>{};
    } else {
      return ValueOf<Round>((p.y - p.a) / p.b);
    }
  }
};

// n is a / b rounded towards 0.
struct Fmod : RemainderSlopes {
  static constexpr Signature kSignature = {.name = "Fmod",
                                           .arity = 2,
                                           .reads = {0, kA | kB | kY},
                                           .selects = true,
                                           .c99 = "fmod$f(a, b)"};
};

// n is a / b rounded to the nearest.
struct Remainder : RemainderSlopes {
  static constexpr Signature kSignature = {.name = "Remainder",
                                           .arity = 2,
                                           .reads = {0, kA | kB | kY},
                                           .selects = true,
                                           .c99 = "remainder$f(a, b)"};
};

// n is a / b rounded down.
struct Mod : RemainderSlopes {
  static constexpr Signature kSignature = {.name = "Mod",
                                           .arity = 2,
                                           .domain = Domain::kNumeric,
                                           .reads = {0, kA | kB | kY},
                                           .selects = true};
};

struct IsInf : PiecewiseConstant {
  static constexpr Signature kSignature = {.name = "IsInf",
                                           .is_predicate = true};
};

struct IsFinite : PiecewiseConstant {
  static constexpr Signature kSignature = {.name = "IsFinite",
                                           .is_predicate = true};
};

struct SignBit : PiecewiseConstant {
  static constexpr Signature kSignature = {.name = "SignBit",
                                           .is_predicate = true};
};

struct CopySign {
  static constexpr Signature kSignature = {.name = "CopySign",
                                           .arity = 2,
                                           .reads = {kA | kY, kB},
                                           .selects = true,
                                           .c99 = "copysign$f(a, b)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    if constexpr (I == 0) {
      return sign(p.a) * sign(p.y);
    } else {
      return ZeroSlope(p.b);
    }
  }
};

// a 2ᵇ, with b truncated to a whole number.
struct Ldexp {
  static constexpr Signature kSignature = {
      .name = "Ldexp", .arity = 2, .reads = {kB, kB}, .selects = true};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    if constexpr (I == 0) {
      return ValueOf<Ldexp>(Like(p.b, 1), p.b);
    } else {
      return ZeroSlope(p.b);
    }
  }
};

// a b + c, rounded once.
struct Fma {
  static constexpr Signature kSignature = {
      .name = "Fma", .arity = 3, .reads = {kB, kA}, .c99 = "fma$f(a, b, c)"};
  template <int I, class T>
  static auto Partial(const Point<T>& p) {
    if constexpr (I == 2) {
      return UnitSlope<1>{};
    } else {
      return I == 0 ? p.b : p.a;
    }
  }
};

struct Fdim {
  static constexpr Signature kSignature = {
      .name = "Fdim", .arity = 2, .reads = {kY, kY}, .selects = true};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return Select(p.y != 0, Like(p.y, I == 0 ? 1 : -1), Like(p.y, 0));
  }
};

// A NaN that is dropped gets no gradient.
struct Fmax {
  static constexpr Signature kSignature = {
      .name = "Fmax",
      .arity = 2,
      .reads = {kA | kB | kY, kA | kB | kY},
      .selects = true};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    const T& mine = I == 0 ? p.a : p.b;
    return Select(p.a == p.b, Like(p.y, 0.5),
                  Indicator(mine == p.y || isnan(p.y), p.y));
  }
};

struct Fmin {
  static constexpr Signature kSignature = {
      .name = "Fmin",
      .arity = 2,
      .reads = {kA | kB | kY, kA | kB | kY},
      .selects = true};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return Fmax::Partial<I>(p);
  }
};

using RoundingOps = OpList<Floor, Ceil, Trunc, Round, RoundHalfAway, FloorDiv,
                           Fmod, Remainder, Mod, IsInf, IsFinite, SignBit,
                           CopySign, Ldexp, Fma, Fdim, Fmax, Fmin>;

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_ROUNDING_H_
