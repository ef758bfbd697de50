// The error, normal, gamma and sinc functions, with their derivatives.

#ifndef TAPEFLOW_BASE_SPECIAL_H_
#define TAPEFLOW_BASE_SPECIAL_H_

#include <numbers>

#include "tapeflow/base/formula.h"

namespace tapeflow::internal::formula {

struct Erf {
  static constexpr Signature kSignature = {
      .name = "Erf", .reads = {kA}, .c99 = "erf$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 2 * std::numbers::inv_sqrtpi * exp(-p.a * p.a);
  }
};

struct Erfc {
  static constexpr Signature kSignature = {
      .name = "Erfc", .reads = {kA}, .c99 = "erfc$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return -Erf::Partial<I>(p);
  }
};

inline constexpr double kNormalDensityAtZero =
    std::numbers::inv_sqrtpi / std::numbers::sqrt2;

template <class T>
T NormalDensity(const T& x) {
  return kNormalDensityAtZero * exp(-0.5 * x * x);
}

struct NormalCdf {
  static constexpr Signature kSignature = {.name = "NormalCdf", .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return NormalDensity(p.a);
  }
};

// In the lower tail φ / Φ is Laplace's continued fraction in t = -a,
// t + 1 / (t + 2 / (t + ...)), whose derivatives do not cancel.
struct LogNormalCdf {
  static constexpr Signature kSignature = {.name = "LogNormalCdf",
                                           .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    constexpr int kDepth = 18;
    const T t = -p.a;
    T fraction = t;
    for (int k = kDepth; k > 0; --k) fraction = t + k / fraction;
    return Select(t > 8, fraction,
                  NormalDensity(p.a) / ValueOf<NormalCdf>(p.a));
  }
};

struct InverseNormalCdf {
  static constexpr Signature kSignature = {.name = "InverseNormalCdf",
                                           .reads = {kY}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return exp(0.5 * p.y * p.y) / kNormalDensityAtZero;
  }
};

// Derivative number b of the digamma function, at a.
struct Polygamma {
  static constexpr Signature kSignature = {
      .name = "Polygamma", .arity = 2, .reads = {kA | kB, kB}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    if constexpr (I == 0) {
      return ValueOf<Polygamma>(p.a, p.b + 1);
    } else {
      return ZeroSlope(p.b);
    }
  }
};

struct Lgamma {
  static constexpr Signature kSignature = {
      .name = "Lgamma", .reads = {kA}, .c99 = "lgamma$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return ValueOf<Polygamma>(p.a, Like(p.a, 0));
  }
};

struct Tgamma {
  static constexpr Signature kSignature = {
      .name = "Tgamma", .reads = {kA | kY}, .c99 = "tgamma$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return p.y * Lgamma::Partial<I>(p);
  }
};

// Derivative number b of sin(πa) / (πa). Each is computed in its own right, as
// the quotient rule cancels near 0.
struct Sinc {
  static constexpr Signature kSignature = {
      .name = "Sinc", .arity = 2, .reads = {kA | kB, kB}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    if constexpr (I == 0) {
      return ValueOf<Sinc>(p.a, p.b + 1);
    } else {
      return ZeroSlope(p.b);
    }
  }
};

using SpecialOps = OpList<Erf, Erfc, NormalCdf, LogNormalCdf, InverseNormalCdf,
                          Polygamma, Lgamma, Tgamma, Sinc>;

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_SPECIAL_H_
