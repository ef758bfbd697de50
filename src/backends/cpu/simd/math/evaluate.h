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
V Evaluate(formula::Neg /*op*/, V a) {
  return -a;
}

template <class V>
V Evaluate(formula::Add /*op*/, V a, V b) {
  return a + b;
}

template <class V>
V Evaluate(formula::Sub /*op*/, V a, V b) {
  return a - b;
}

template <class V>
V Evaluate(formula::Mul /*op*/, V a, V b) {
  return a * b;
}

template <class V>
V Evaluate(formula::ChainMul /*op*/, V a, V b) {
  return formula::ChainProduct(a, b);
}

template <class V>
V Evaluate(formula::Div /*op*/, V a, V b) {
  return a / b;
}

template <class V>
V Evaluate(formula::Square /*op*/, V a) {
  return a * a;
}

template <class V>
V Evaluate(formula::Sqrt /*op*/, V a) {
  return sqrt(a);
}

template <class V>
V Evaluate(formula::Pow /*op*/, V a, V b) {
  return pow(a, b);
}

template <class V>
V Evaluate(formula::Sign /*op*/, V a) {
  return sign(a);
}

template <class V>
V Evaluate(formula::Abs /*op*/, V a) {
  return abs(a);
}

template <class V>
V Evaluate(formula::Relu /*op*/, V a) {
  return maximum(a, 0);
}

template <class V>
V Evaluate(formula::Maximum /*op*/, V a, V b) {
  return maximum(a, b);
}

template <class V>
V Evaluate(formula::Minimum /*op*/, V a, V b) {
  return minimum(a, b);
}

template <class V>
V Evaluate(formula::Clamp /*op*/, V a, V b, V c) {
  return minimum(maximum(a, b), c);
}

template <class V>
auto Evaluate(formula::Equal /*op*/, V a, V b) {
  return a == b;
}

template <class V>
auto Evaluate(formula::NotEqual /*op*/, V a, V b) {
  return a != b;
}

template <class V>
auto Evaluate(formula::Less /*op*/, V a, V b) {
  return a < b;
}

template <class V>
auto Evaluate(formula::LessEqual /*op*/, V a, V b) {
  return a <= b;
}

template <class V>
auto Evaluate(formula::IsNan /*op*/, V a) {
  return isnan(a);
}

template <class V>
auto Evaluate(formula::LogicalAnd /*op*/, V a, V b) {
  return minimum(a, b) != 0;
}

template <class V>
auto Evaluate(formula::LogicalOr /*op*/, V a, V b) {
  return maximum(a, b) != 0;
}

template <class V>
auto Evaluate(formula::LogicalXor /*op*/, V a, V b) {
  return a != b;
}

template <class V>
auto Evaluate(formula::LogicalNot /*op*/, V a) {
  return a == 0;
}

template <class V>
V Evaluate(formula::Exp /*op*/, V a) {
  return exp(a);
}

template <class V>
V Evaluate(formula::Log /*op*/, V a) {
  return log(a);
}

template <class V>
V Evaluate(formula::Log1p /*op*/, V a) {
  return log1p(a);
}

template <class V>
V Evaluate(formula::Sin /*op*/, V a) {
  return sin(a);
}

template <class V>
V Evaluate(formula::Cos /*op*/, V a) {
  return cos(a);
}

template <class V>
V Evaluate(formula::Tanh /*op*/, V a) {
  return tanh(a);
}

template <class V>
V Evaluate(formula::Sigmoid /*op*/, V a) {
  return sigmoid(a);
}

template <class V>
V Evaluate(formula::Softplus /*op*/, V a) {
  return softplus(a);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_H_
