// The values of the ops in base/activation.h.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_ACTIVATION_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_ACTIVATION_H_

#include "src/backends/cpu/simd/math/approximation.h"
#include "src/backends/cpu/simd/math/evaluate_special.h"
#include "src/backends/cpu/simd/math/exponential.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/base/activation.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

template <class T>
Vec<T> Evaluate(formula::LeakyRelu /*op*/, Vec<T> a, Vec<T> b) {
  return Select(a < 0, formula::ChainProduct(a, b), a);
}

template <class T>
Vec<T> Evaluate(formula::Silu /*op*/, Vec<T> a) {
  // The factor a delays the underflow of eᵃ.
  constexpr T kLimit = kExpLimit<T> + 10;
  const ExpArgument<T> argument(-abs(a), kLimit);
  const Vec<T> product = argument.ExpTimes(AtLeast(a, -kLimit));
  return Select(a < 0, product, a) / (1 + argument.Exp());
}

template <class T>
Vec<T> Evaluate(formula::Gelu /*op*/, Vec<T> a) {
  const Vec<T> size = AtMost(abs(a), kNormalLimit);
  const Vec<T> tail =
      TimesGaussian<T>(size * ScaledNormalTail(size), 0.5, size);
  return FlipSign(Select(a < 0, tail, abs(a) - tail), a);
}

template <class T>
Vec<T> Evaluate(formula::GeluTanh /*op*/, Vec<T> a) {
  using Op = formula::GeluTanh;
  // The bound gives -∞ the value 0.
  const Vec<T> x = AtLeast(a, -kNormalLimit);
  return x * sigmoid(x * MulAdd(x * x, Op::kCubic, Op::kLinear));
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_ACTIVATION_H_
