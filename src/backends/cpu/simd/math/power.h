// aᵇ, with the special cases of C's pow.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_POWER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_POWER_H_

#include "src/backends/cpu/simd/math/approximation.h"
#include "src/backends/cpu/simd/math/exponential.h"
#include "src/backends/cpu/simd/native.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// ln x for a finite x > 0, with a dozen bits to spare, because the exponential
// multiplies its relative error by up to kExpLimit. With s = f / (2 + f),
// ln(1 + f) = 2s + ⅔s³ + s⁵ P(s²), and the first two terms need double words.
template <class T>
DoubleWord<T> PreciseLog(Vec<T> x) {
  constexpr T kTwoThirds = T{2} / 3;
  constexpr T kTwoThirdsLow =
      kIsSingle<T> ? 2.0 / 3 - kTwoThirds : 0x1.5555555555555p-55;

  const auto [k, f] = LogArgument<T>(x);
  const DoubleWord<T> divisor = ExactSum<T>(2, f);
  const Vec<T> reciprocal = 1 / divisor.high;
  const Vec<T> s = f * reciprocal;
  const DoubleWord<T> back = ExactProduct(s, divisor.high);
  const Vec<T> s_low =
      (f - back.high - back.low - s * divisor.low) * reciprocal;

  const auto [z, z_low] = ExactProduct(s, s);
  const DoubleWord<T> cube = ExactProduct(z, s);
  const DoubleWord<T> cubic = ExactProduct<T>(cube.high, kTwoThirds);
  const Vec<T> series =
      kIsSingle<T> ? Polynomial(z, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11)
                   : Polynomial(z, 0.3999999999999998, 0.2857142857144523,
                                0.2222222221750828, 0.181818188737346,
                                0.15384556639580985, 0.13336326267831264,
                                0.1167463971727647, 0.11990496877713516);

  const DoubleWord<T> fraction = ExactSum(s + s, cubic.high);
  const DoubleWord<T> whole = ExactSum(k * kLn2High<T>, fraction.high);
  // s_low enters through the slope 2 / (1 - s²).
  Vec<T> low = MulAdd(s_low, Polynomial(z, 2, 2, 2), cubic.low);
  low = MulAdd(MulAdd(z_low, s, cube.low), kTwoThirds, low);
  low = MulAdd(k, kLn2Low<T>, low + fraction.low + whole.low);
  return ExactSum(whole.high,
                  MulAdd(cube.high, MulAdd(z, series, kTwoThirdsLow), low));
}

template <class T>
Mask<T> IsWhole(Vec<T> x) {
  constexpr T kBig = kFirstWithoutFraction<T>;
  const Vec<T> size = AtMost(abs(x), kBig);
  return size + kBig - kBig == size;
}

// exp(b ln |a|), for b other than 0.
template <class T>
Vec<T> PowerByLog(Vec<T> a, Vec<T> b) {
  // An exponent this large overflows or underflows every base but ±1.
  constexpr T kHuge = 4 * kExpLimit<T> * kFirstWithoutFraction<T>;
  const Vec<T> size = abs(a);
  const Vec<T> exponent = AtMost(AtLeast(b, -kHuge), kHuge);
  const DoubleWord<T> logarithm = PreciseLog(size);
  const DoubleWord<T> product = ExactProduct(exponent, logarithm.high);
  ExpArgument<T> argument(product.high);
  argument.remainder = argument.remainder +
                       Select(abs(product.high) < kExpLimit<T>,
                              MulAdd(exponent, logarithm.low, product.low), 0);
  Vec<T> y = argument.Exp();
  if (All(a > 0 && a < kInfinity<T> && !isnan(b))) return y;

  const Mask<T> is_finite = size < kInfinity<T>;
  const Mask<T> is_whole = IsWhole(b);
  y = Select(size == 0 || !is_finite, Select(b < 0, 1 / size, size), y);
  y = Select(is_whole && !IsWhole(b * 0.5), FlipSign(y, a), y);
  y = Select((a < 0 && is_finite && !is_whole) || isnan(b), kNan<T>, y);
  return Select(a == 1, 1, y);
}

// Sets y to aᵇ if b is one of the exponents that need no logarithm.
template <class T>
[[gnu::always_inline]] inline bool TrySimplePower(Vec<T> a, T b, Vec<T>& y) {
  if (b == 2) {
    y = a * a;
  } else if (b == 1) {
    y = a;
  } else if (b == 3) {
    y = a * a * a;
  } else if (b == -1) {
    y = 1 / a;
  } else if (b == T{0.5} || b == T{-0.5}) {
    // Unlike the root, the power takes -0 to +0 and -∞ to +∞.
    y = Select(a == -kInfinity<T>, kInfinity<T>, sqrt(a + 0));
    if (b < 0) y = 1 / y;
  } else if (b == -2) {
    y = (1 / a) * (1 / a);
  } else if (b == 4) {
    y = (a * a) * (a * a);
  } else if (b == 0) {
    y = 1;
  } else {
    return false;
  }
  return true;
}

// A simple exponent gives the same bits whatever its neighbours are.
template <class T>
[[gnu::noinline]] Vec<T> GeneralPower(Vec<T> a, Vec<T> b) {
  Vec<T> y = PowerByLog(a, b);
  if (!Any(b >= -2 && b <= 4 && (IsWhole(b) || abs(b) == 0.5))) return y;
  T exponents[Vec<T>::kLanes];
  b.Store(exponents);
  for (const T exponent : exponents) {
    Vec<T> simple = y;
    if (TrySimplePower(a, exponent, simple)) {
      y = Select(b == exponent, simple, y);
    }
  }
  return y;
}

template <class T>
Vec<T> pow(Vec<T> a, Vec<T> b) {
  Vec<T> y = a;
  if (All(b == b.front()) && TrySimplePower(a, b.front(), y)) return y;
  return GeneralPower(a, b);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_POWER_H_
