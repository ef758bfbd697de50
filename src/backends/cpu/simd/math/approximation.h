// The tools from which the elementary functions are built.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_APPROXIMATION_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_APPROXIMATION_H_

#include <cstdint>

#include "src/backends/cpu/simd/native.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// The number whose unit in the last place is 1.
template <class T>
inline constexpr T kFirstWithoutFraction = uint64_t{1} << Vec<T>::kFractionBits;

// Adding this rounds a small number to a whole one, which then lies in the low
// bits of the sum in two's complement.
template <class T>
inline constexpr T kRounder = T{1.5} * kFirstWithoutFraction<T>;

// c0 + c1 x + c2 x² + ..., as a polynomial in x² with linear coefficients,
// which halves the chain of dependent operations of Horner's rule.
template <class T, class... Rest>
[[gnu::always_inline]] inline Vec<T> Polynomial(Vec<T> x, double c0, double c1,
                                                Rest... rest) {
  const Vec<T> linear = MulAdd(x, c1, c0);
  if constexpr (sizeof...(rest) == 0) {
    return linear;
  } else if constexpr (sizeof...(rest) == 1) {
    return MulAdd(x * x, rest..., linear);
  } else {
    return MulAdd(x * x, Polynomial(x, rest...), linear);
  }
}

// Applies a function of numbers to each lane, where there is no vector form.
template <class T, class Function, class... Rest>
Vec<T> LaneByLane(Function function, Vec<T> first, Rest... rest) {
  T results[Vec<T>::kLanes];
#pragma GCC unroll 1
  for (int i = 0; i < Vec<T>::kLanes; ++i) {
    results[i] =
        static_cast<T>(function(first.batch.data[i], rest.batch.data[i]...));
  }
  return Vec<T>::Load(results);
}

// Whether the sign bit is set, as it is in -0.
template <class T>
Mask<T> HasSignBit(Vec<T> x) {
  return FlipSign(1, x) < 0;
}

// The unevaluated sum high + low, which has twice the precision of T.
template <class T>
struct DoubleWord {
  Vec<T> high;
  Vec<T> low;
};

// a + b exactly, given that |a| >= |b| or a = 0.
template <class T>
DoubleWord<T> ExactSum(Vec<T> a, Vec<T> b) {
  const Vec<T> sum = a + b;
  return {sum, b - (sum - a)};
}

// a b exactly, away from overflow and underflow.
template <class T>
DoubleWord<T> ExactProduct(Vec<T> a, Vec<T> b) {
  const Vec<T> product = a * b;
  if constexpr (native::kHasFma) {
    return {product, MulAdd(a, b, -product)};
  } else {
    // Dekker: the products of half-length pieces are exact.
    const auto split = [](Vec<T> x) -> DoubleWord<T> {
      const Vec<T> scaled = x * (kIsSingle<T> ? 0x1p12 + 1 : 0x1p27 + 1);
      const Vec<T> high = scaled - (scaled - x);
      return {high, x - high};
    };
    const auto [a1, a0] = split(a);
    const auto [b1, b0] = split(b);
    return {product, a1 * b1 - product + a1 * b0 + a0 * b1 + a0 * b0};
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_APPROXIMATION_H_
