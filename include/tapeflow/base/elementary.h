// The less common elementary functions. Their slopes are written so that
// neither they nor their own derivatives overflow or cancel early.

#ifndef TAPEFLOW_BASE_ELEMENTARY_H_
#define TAPEFLOW_BASE_ELEMENTARY_H_

#include <cmath>
#include <numbers>

#include "tapeflow/base/formula.h"
#include "tapeflow/base/transcendental.h"

namespace tapeflow::internal::formula {

struct Exp2 {
  static constexpr Signature kSignature = {
      .name = "Exp2", .reads = {kY}, .c99 = "exp2$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return std::numbers::ln2 * p.y;
  }
};

// y + 1 would cancel for a far below 0.
struct Expm1 {
  static constexpr Signature kSignature = {
      .name = "Expm1", .reads = {kA}, .c99 = "expm1$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return exp(p.a);
  }
};

struct Log2 {
  static constexpr Signature kSignature = {
      .name = "Log2", .reads = {kA}, .c99 = "log2$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return std::numbers::log2e / p.a;
  }
};

struct Log10 {
  static constexpr Signature kSignature = {
      .name = "Log10", .reads = {kA}, .c99 = "log10$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return std::numbers::log10e / p.a;
  }
};

// -∞ has no weight, and two of +∞ share it.
struct LogAddExp {
  static constexpr Signature kSignature = {.name = "LogAddExp",
                                           .arity = 2,
                                           .reads = {kA | kB, kA | kB},
                                           .selects = true};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    constexpr double kInfinity = HUGE_VAL;
    const T& mine = I == 0 ? p.a : p.b;
    const T& other = I == 0 ? p.b : p.a;
    const T lead = Select(mine == kInfinity && other == kInfinity,
                          Like(mine, 0), mine - other);
    return Select(mine == -kInfinity, Like(mine, 0), LogisticAt(lead).value);
  }
};

struct Rsqrt {
  static constexpr Signature kSignature = {.name = "Rsqrt", .reads = {kY}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return -0.5 * abs(p.y) * p.y * p.y;
  }
};

struct Cbrt {
  static constexpr Signature kSignature = {.name = "Cbrt",
                                           .reads = {kY},
                                           .singular = Singular::kAtZeroResult,
                                           .c99 = "cbrt$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return (1.0 / 3) / (p.y * p.y);
  }
};

// At the origin the slope is 0 times ∞, which the zero rule makes 0. The ∞ is
// kept, for it is what makes higher derivatives singular.
struct Hypot {
  static constexpr Signature kSignature = {.name = "Hypot",
                                           .arity = 2,
                                           .reads = {kA | kY, kB | kY},
                                           .singular = Singular::kAtZeroResult,
                                           .c99 = "hypot$f(a, b)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    const auto regular = p.y != 0;
    const T cosine = (I == 0 ? p.a : p.b) / Select(regular, p.y, Like(p.y, 1));
    return ChainProduct<T>(cosine, 1 / Indicator(regular, p.y));
  }
};

// 1 - x². The product is accurate near ±1, but its slope cancels near 0.
template <class T>
T OneMinusSquare(const T& x) {
  return Select(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x));
}

struct Tan {
  static constexpr Signature kSignature = {
      .name = "Tan", .reads = {kY}, .c99 = "tan$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 1 + p.y * p.y;
  }
};

struct Asin {
  static constexpr Signature kSignature = {.name = "Asin",
                                           .reads = {kA},
                                           .singular = Singular::kAtUnitOperand,
                                           .c99 = "asin$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 1 / sqrt(OneMinusSquare(p.a));
  }
};

struct Acos {
  static constexpr Signature kSignature = {.name = "Acos",
                                           .reads = {kA},
                                           .singular = Singular::kAtUnitOperand,
                                           .c99 = "acos$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return -1 / sqrt(OneMinusSquare(p.a));
  }
};

// 1 / (1 + a²), in terms of 1 / a where that is the smaller.
struct Atan {
  static constexpr Signature kSignature = {
      .name = "Atan", .reads = {kA}, .c99 = "atan$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    const auto is_large = abs(p.a) > 1;
    const T small = Select(is_large, 1 / p.a, p.a);
    const T square = small * small;
    return Select(is_large, square, Like(p.a, 1)) / (1 + square);
  }
};

// The angle of the point (b, a).
struct Atan2 {
  static constexpr Signature kSignature = {.name = "Atan2",
                                           .arity = 2,
                                           .reads = {kA | kB, kA | kB},
                                           .c99 = "atan2$f(a, b)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    const T radius = ValueOf<Hypot>(p.a, p.b);
    return Select(radius == 0 || 1 / radius == 0, Like(radius, 0),
                  (I == 0 ? p.b : -p.a) / radius / radius);
  }
};

struct Cosh;

struct Sinh {
  static constexpr Signature kSignature = {
      .name = "Sinh", .reads = {kA}, .c99 = "sinh$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return ValueOf<Cosh>(p.a);
  }
};

struct Cosh {
  static constexpr Signature kSignature = {
      .name = "Cosh", .reads = {kA}, .c99 = "cosh$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return ValueOf<Sinh>(p.a);
  }
};

struct Asinh {
  static constexpr Signature kSignature = {
      .name = "Asinh", .reads = {kA}, .c99 = "asinh$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 1 / ValueOf<Hypot>(p.a, Like(p.a, 1));
  }
};

struct Acosh {
  static constexpr Signature kSignature = {.name = "Acosh",
                                           .reads = {kA},
                                           .singular = Singular::kAtUnitOperand,
                                           .c99 = "acosh$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 1 / (sqrt(p.a - 1) * sqrt(p.a + 1));
  }
};

struct Atanh {
  static constexpr Signature kSignature = {
      .name = "Atanh", .reads = {kA}, .c99 = "atanh$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 1 / OneMinusSquare(p.a);
  }
};

// Rsqrt is among the NetworkOps instead.
using ElementaryOps =
    OpList<Exp2, Expm1, Log2, Log10, LogAddExp, Cbrt, Hypot, Tan, Asin, Acos,
           Atan, Atan2, Sinh, Cosh, Asinh, Acosh, Atanh>;

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_ELEMENTARY_H_
