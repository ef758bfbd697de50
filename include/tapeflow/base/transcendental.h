// Exponentials, logarithms and trigonometry, with their derivatives.

#ifndef TAPEFLOW_BASE_TRANSCENDENTAL_H_
#define TAPEFLOW_BASE_TRANSCENDENTAL_H_

#include "tapeflow/base/formula.h"

namespace tapeflow::internal::formula {

struct Exp {
  static constexpr Signature kSignature = {.name = "Exp", .reads = {kY}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return p.y;
  }
};

struct Log {
  static constexpr Signature kSignature = {.name = "Log", .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 1 / p.a;
  }
};

struct Log1p {
  static constexpr Signature kSignature = {.name = "Log1p", .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return 1 / (1 + p.a);
  }
};

struct Sin {
  static constexpr Signature kSignature = {.name = "Sin", .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return cos(p.a);
  }
};

struct Cos {
  static constexpr Signature kSignature = {.name = "Cos", .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return -sin(p.a);
  }
};

struct Tanh {
  static constexpr Signature kSignature = {.name = "Tanh", .reads = {kY}};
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

struct Softplus {
  static constexpr Signature kSignature = {.name = "Softplus", .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return sigmoid(p.a);
  }
};

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_TRANSCENDENTAL_H_
