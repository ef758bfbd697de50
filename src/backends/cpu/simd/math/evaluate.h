// The value of each basic op. V is a Vec for a floating dtype and a
// Wrapping for any other; a predicate returns what comparing two V gives.
//
// An op in formula::ElementwiseOps needs one overload, here or in another
// evaluate_*.h, and nothing else: its loops, and those of its derivatives, are
// generated from its signature.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_H_

#include "src/backends/cpu/simd/math/exponential.h"
#include "src/backends/cpu/simd/math/power.h"
#include "src/backends/cpu/simd/math/trigonometric.h"
#include "src/backends/cpu/simd/math/wrapping.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/base/elementwise.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

template <class V>
struct BasicValue {
  static V Of(formula::Neg /*op*/, V a) { return -a; }
  static V Of(formula::Add /*op*/, V a, V b) { return a + b; }
  static V Of(formula::Sub /*op*/, V a, V b) { return a - b; }
  static V Of(formula::Mul /*op*/, V a, V b) { return a * b; }
  static V Of(formula::ChainMul /*op*/, V a, V b) {
    return formula::ChainProduct(a, b);
  }
  static V Of(formula::Div /*op*/, V a, V b) { return a / b; }
  static V Of(formula::Square /*op*/, V a) { return a * a; }
  static V Of(formula::Sqrt /*op*/, V a) { return sqrt(a); }
  static V Of(formula::Pow /*op*/, V a, V b) { return pow(a, b); }

  static V Of(formula::Sign /*op*/, V a) { return sign(a); }
  static V Of(formula::Abs /*op*/, V a) { return abs(a); }
  static V Of(formula::Relu /*op*/, V a) { return maximum(a, 0); }
  static V Of(formula::Maximum /*op*/, V a, V b) { return maximum(a, b); }
  static V Of(formula::Minimum /*op*/, V a, V b) { return minimum(a, b); }
  static V Of(formula::Clamp /*op*/, V a, V b, V c) {
    return minimum(maximum(a, b), c);
  }

  static auto Of(formula::Equal /*op*/, V a, V b) { return a == b; }
  static auto Of(formula::NotEqual /*op*/, V a, V b) { return a != b; }
  static auto Of(formula::Less /*op*/, V a, V b) { return a < b; }
  static auto Of(formula::LessEqual /*op*/, V a, V b) { return a <= b; }
  static auto Of(formula::IsNan /*op*/, V a) { return isnan(a); }
  static auto Of(formula::LogicalAnd /*op*/, V a, V b) {
    return minimum(a, b) != 0;
  }
  static auto Of(formula::LogicalOr /*op*/, V a, V b) {
    return maximum(a, b) != 0;
  }
  static auto Of(formula::LogicalXor /*op*/, V a, V b) { return a != b; }
  static auto Of(formula::LogicalNot /*op*/, V a) { return a == 0; }

  static V Of(formula::Exp /*op*/, V a) { return exp(a); }
  static V Of(formula::Log /*op*/, V a) { return log(a); }
  static V Of(formula::Log1p /*op*/, V a) { return log1p(a); }
  static V Of(formula::Sin /*op*/, V a) { return sin(a); }
  static V Of(formula::Cos /*op*/, V a) { return cos(a); }
  static V Of(formula::Tanh /*op*/, V a) { return tanh(a); }
  static V Of(formula::Sigmoid /*op*/, V a) { return sigmoid(a); }
  static V Of(formula::Softplus /*op*/, V a) { return softplus(a); }
};

// The overload for every op above. It is flattened so that a loop which inlines
// it inlines the op too.
template <class Op, class V, class... Rest>
[[gnu::flatten]] auto Evaluate(Op op, V a, Rest... rest)
    -> decltype(BasicValue<V>::Of(op, a, rest...)) {
  return BasicValue<V>::Of(op, a, rest...);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_H_
