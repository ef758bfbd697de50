// Exponentials, logarithms and trigonometry, with their derivatives.

#ifndef TAPEFLOW_BASE_TRANSCENDENTAL_H_
#define TAPEFLOW_BASE_TRANSCENDENTAL_H_

#include "tapeflow/base/formula.h"

namespace tapeflow::internal::formula {

struct Exp {
  static constexpr Signature kSignature = {
      .name = "Exp", .reads = {kY}, .c99 = "exp$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return p.y;
  }
};

struct Log {
  static constexpr Signature kSignature = {
      .name = "Log", .reads = {kA}, .c99 = "log$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 1 / p.a;
  }
};

struct Log1p {
  static constexpr Signature kSignature = {
      .name = "Log1p", .reads = {kA}, .c99 = "log1p$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 1 / (1 + p.a);
  }
};

struct Sin {
  static constexpr Signature kSignature = {
      .name = "Sin", .reads = {kA}, .c99 = "sin$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return cos(p.a);
  }
};

struct Cos {
  static constexpr Signature kSignature = {
      .name = "Cos", .reads = {kA}, .c99 = "cos$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return -sin(p.a);
  }
};

struct Tanh {
  static constexpr Signature kSignature = {
      .name = "Tanh", .reads = {kY}, .c99 = "tanh$f(a)"};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 1 - p.y * p.y;
  }
};

struct Sigmoid {
  static constexpr Signature kSignature = {.name = "Sigmoid", .reads = {kY}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return p.y * (1 - p.y);
  }
};

template <class T>
struct Logistic {
  T value;
  T slope;
};

// σ(x) and σ′(x). Both come from the lower tail, where 1 - σ does not cancel.
template <class T>
Logistic<T> LogisticAt(const T& x) {
  const auto is_negative = x < 0;
  const T small = sigmoid(Select(is_negative, x, -x));
  const T large = 1 - small;
  return {Select(is_negative, small, large), small * large};
}

struct Softplus {
  static constexpr Signature kSignature = {.name = "Softplus", .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return sigmoid(p.a);
  }
};

using TranscendentalOps =
    OpList<Exp, Log, Log1p, Sin, Cos, Tanh, Sigmoid, Softplus>;

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_TRANSCENDENTAL_H_
