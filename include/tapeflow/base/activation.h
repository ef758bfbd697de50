// The activation functions that have kernels of their own.

#ifndef TAPEFLOW_BASE_ACTIVATION_H_
#define TAPEFLOW_BASE_ACTIVATION_H_

#include <numbers>

#include "tapeflow/base/formula.h"
#include "tapeflow/base/special.h"
#include "tapeflow/base/transcendental.h"

namespace tapeflow {

// For example Gelu(x, {.approximate = true}).
struct GeluOptions {
  // Replaces Φ(x) by (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2.
  bool approximate = false;
};

namespace internal::formula {

// The slope at 0 is b, so that b = 0 gives Relu.
struct LeakyRelu {
  static constexpr Signature kSignature = {
      .name = "LeakyRelu", .arity = 2, .reads = {kA | kB, kA}, .selects = true};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    if constexpr (I == 0) {
      return Select(p.a <= 0, p.b, Like(p.a, 1));
    } else {
      return Select(p.a >= 0, Like(p.a, 0), p.a);
    }
  }
};

// The slope of x σ(u), given x u′.
template <class T>
T GatedSlope(const T& u, const T& x_times_slope) {
  const Logistic<T> gate = LogisticAt(u);
  return gate.value + ChainProduct(gate.slope, x_times_slope);
}

// a σ(a).
struct Silu {
  static constexpr Signature kSignature = {.name = "Silu", .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return GatedSlope(p.a, p.a);
  }
};

// a Φ(a).
struct Gelu {
  static constexpr Signature kSignature = {.name = "Gelu", .reads = {kA}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return ValueOf<NormalCdf>(p.a) + ChainProduct(p.a, NormalDensity(p.a));
  }
};

// a (1 + tanh(u / 2)) / 2 = a σ(u), with u = kLinear a + kCubic a³.
struct GeluTanh {
  static constexpr Signature kSignature = {.name = "GeluTanh", .reads = {kA}};
  static constexpr double kLinear =
      2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double kCubic = 0.044715 * kLinear;
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    const T square = p.a * p.a;
    return GatedSlope(p.a * (kLinear + kCubic * square),
                      p.a * (kLinear + 3 * kCubic * square));
  }
};

using ActivationOps = OpList<LeakyRelu, Silu, Gelu, GeluTanh>;

}  // namespace internal::formula
}  // namespace tapeflow

#endif  // TAPEFLOW_BASE_ACTIVATION_H_
