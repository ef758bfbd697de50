// The values of the ops in base/elementary.h. Polynomials are Chebyshev fits.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_ELEMENTARY_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_ELEMENTARY_H_

#include <cmath>
#include <limits>
#include <numbers>

#include "src/backends/cpu/simd/math/approximation.h"
#include "src/backends/cpu/simd/math/exponential.h"
#include "src/backends/cpu/simd/math/power.h"
#include "src/backends/cpu/simd/math/trigonometric.h"
#include "src/backends/cpu/simd/native.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/base/elementary.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// One copy of log1p for the many functions that end in it.
template <class T>
[[gnu::noinline]] Vec<T> SharedLog1p(Vec<T> x) {
  return log1p(x);
}

// The constant high + low, in two words of T.
template <class T>
DoubleWord<T> SplitConstant(double high, double low) {
  return {high, (high - static_cast<T>(high)) + low};
}

template <class T>
Vec<T> Evaluate(formula::Exp2 /*op*/, Vec<T> a) {
  constexpr T kLimit = kExpLimit<T> * std::numbers::log2e_v<T>;
  const Vec<T> x = AtMost(AtLeast(a, -kLimit), kLimit);
  const Vec<T> n = x + kRounder<T> - kRounder<T>;
  const Vec<T> significand =
      Select(a < std::numeric_limits<T>::min_exponent -
                     std::numeric_limits<T>::digits - 1,
             0, 1 + Expm1NearZero((x - n) * std::numbers::ln2));
  return native::ScaleByPowerOfTwo(significand.batch, n.batch);
}

// With eᵃ = 2ⁿ (1 + p), this is 2ⁿ (p + 1 - 2⁻ⁿ).
template <class T>
Vec<T> Evaluate(formula::Expm1 /*op*/, Vec<T> a) {
  const ExpArgument<T> argument(AtLeast(a, -40));
  const Vec<T> inverse_power = native::ScaleByPowerOfTwo(
      Vec<T>(1).batch, (-AtMost(argument.n, 60)).batch);
  const Vec<T> sum = Expm1NearZero(argument.remainder) + (1 - inverse_power);
  return Select(a == 0, a,
                native::ScaleByPowerOfTwo(sum.batch, argument.n.batch));
}

// scale ln x, precise enough to be exact at the powers of the base.
template <class T>
[[gnu::noinline]] Vec<T> ScaledLog(Vec<T> x, DoubleWord<T> scale) {
  const auto [high, low] = PreciseLog(x);
  const DoubleWord<T> product = ExactProduct(high, scale.high);
  const Vec<T> y = product.high + MulAdd(high, scale.low,
                                         MulAdd(low, scale.high, product.low));
  return Select(x > 0, Select(x == kInfinity<T>, x, y),
                Select(x == 0, Vec<T>(-kInfinity<T>), kNan<T>));
}

template <class T>
Vec<T> Evaluate(formula::Log2 /*op*/, Vec<T> a) {
  return ScaledLog(
      a, SplitConstant<T>(1.4426950408889634, 2.0355273740931033e-17));
}

template <class T>
Vec<T> Evaluate(formula::Log10 /*op*/, Vec<T> a) {
  return ScaledLog(a,
                   SplitConstant<T>(0.4342944819032518, 1.098319650216765e-17));
}

template <class T>
Vec<T> Evaluate(formula::LogAddExp /*op*/, Vec<T> a, Vec<T> b) {
  return maximum(a, b) + SharedLog1p(exp(Select(a == b, 0, -abs(a - b))));
}

template <class T>
Vec<T> Evaluate(formula::Rsqrt /*op*/, Vec<T> a) {
  return 1 / sqrt(a);
}

// A step of Newton's method removes the error of exp(ln |a| / 3).
template <class T>
Vec<T> Evaluate(formula::Cbrt /*op*/, Vec<T> a) {
  const Vec<T> size = abs(a);
  const Vec<T> guess = exp(log(size) * (1.0 / 3));
  const Vec<T> y = MulAdd(size / (guess * guess) - guess, 1.0 / 3, guess);
  return Select(size == 0 || size == kInfinity<T>, a, FlipSign(y, a));
}

// Scaling by a power of two keeps the squares in range. ∞ wins over NaN, as in
// C.
template <class T>
[[gnu::noinline]] Vec<T> Evaluate(formula::Hypot /*op*/, Vec<T> a, Vec<T> b) {
  constexpr T kLarge = kIsSingle<T> ? 0x1p50 : 0x1p500;
  constexpr T kScale = kIsSingle<T> ? 0x1p90 : 0x1p600;
  const Vec<T> size = abs(a) + abs(b);
  const Mask<T> is_large = size > kLarge;
  const Mask<T> is_small = size < 1 / kLarge;
  const Vec<T> scale =
      Select(is_large, 1 / kScale, Select(is_small, Vec<T>(kScale), 1));
  const Vec<T> undo =
      Select(is_large, kScale, Select(is_small, Vec<T>(1 / kScale), 1));
  const Vec<T> x = a * scale;
  const Vec<T> y = b * scale;
  return Select(abs(a) == kInfinity<T> || abs(b) == kInfinity<T>, kInfinity<T>,
                sqrt(MulAdd(x, x, y * y)) * undo);
}

template <class T>
Vec<T> Evaluate(formula::Tan /*op*/, Vec<T> a) {
  const Vec<T> size = abs(a);
  Vec<T> y = ModerateSine(size, 0) / ModerateSine(size, 1);
  if (Any(size > kModerateAngle<T>)) [[unlikely]] {
    y = RedoLargeAngles(size, y, std::tan);
  }
  return FlipSign(y, a);
}

// The angle is a whole number of eighths of a turn, plus atan t with |t| <= ½.
template <class T>
[[gnu::noinline]] Vec<T> Evaluate(formula::Atan2 /*op*/, Vec<T> a, Vec<T> b) {
  const Vec<T> low = minimum(abs(a), abs(b));
  const Vec<T> high = maximum(abs(a), abs(b));
  const Mask<T> is_diagonal = low + low > high || low == kInfinity<T>;
  // Halving keeps the sum finite.
  const Vec<T> scale = Select(high > 1, Vec<T>(0.5), 1);
  const Vec<T> t =
      Select(low == high, 0,
             Select(is_diagonal, (low - high) * scale, low) /
                 Select(is_diagonal, MulAdd(low, scale, high * scale), high));
  const Vec<T> z = t * t;
  const Vec<T> series =
      kIsSingle<T> ? Polynomial(z, -0.33333334, 0.19999875, -0.142798,
                                0.110068806, -0.08235506, 0.04225686)
                   : Polynomial(z, -0.3333333333333333, 0.19999999999999488,
                                -0.14285714285599188, 0.11111111100917376,
                                -0.09090908620322523, 0.07692294712540285,
                                -0.06666435677235948, 0.05879578429582425,
                                -0.05240099507994713, 0.04628024868570153,
                                -0.03806653672057366, 0.025006503566489507,
                                -0.009215792047089858);
  Vec<T> rest = MulAdd(t * z, series, t);
  Vec<T> eighths = Select(is_diagonal, Vec<T>(1), 0);
  const auto reflect = [&](Mask<T> where, double about) {
    eighths = Select(where, 2 * about - eighths, eighths);
    rest = Select(where, -rest, rest);
  };
  reflect(abs(a) > abs(b), 1);
  reflect(HasSignBit(b), 2);
  const DoubleWord<T> eighth =
      SplitConstant<T>(0.7853981633974483, 3.061616997868383e-17);
  return FlipSign(
      MulAdd(eighths, eighth.high, MulAdd(eighths, eighth.low, rest)), a);
}

template <class T>
Vec<T> Evaluate(formula::Atan /*op*/, Vec<T> a) {
  return Evaluate(formula::Atan2{}, a, Vec<T>(1));
}

// √(1 - x²).
template <class T>
Vec<T> OtherLeg(Vec<T> x) {
  return sqrt(native::kHasFma ? MulAdd(-x, x, 1) : formula::OneMinusSquare(x));
}

template <class T>
Vec<T> Evaluate(formula::Asin /*op*/, Vec<T> a) {
  return Evaluate(formula::Atan2{}, a, OtherLeg(a));
}

template <class T>
Vec<T> Evaluate(formula::Acos /*op*/, Vec<T> a) {
  return Evaluate(formula::Atan2{}, OtherLeg(a), a);
}

template <class T>
[[gnu::noinline]] Vec<T> Evaluate(formula::Sinh /*op*/, Vec<T> a) {
  const Vec<T> size = abs(a);
  const Vec<T> half = ExpArgument<T>(size).ExpTimes(0.5);
  const Vec<T> z = a * a;
  const Vec<T> series =
      kIsSingle<T>
          ? Polynomial(z, 0.16666667, 0.008333339, 0.00019838102, 2.8062802e-06)
          : Polynomial(z, 0.16666666666666666, 0.008333333333333299,
                       0.00019841269841324198, 2.7557319191381816e-06,
                       2.5052117695907823e-08, 1.6057679623801638e-10,
                       7.746178593018827e-13);
  return FlipSign(
      Select(size < 1, MulAdd(size * z, series, size), half - 0.25 / half), a);
}

template <class T>
[[gnu::noinline]] Vec<T> Evaluate(formula::Cosh /*op*/, Vec<T> a) {
  const Vec<T> half = ExpArgument<T>(abs(a)).ExpTimes(0.5);
  return half + 0.25 / half;
}

// ln(1 + excess), where that is about ln 2x for a large x. The excess holds x²,
// which may have overflowed by then.
template <class T>
Vec<T> HyperbolicArea(Vec<T> x, Vec<T> excess) {
  const Mask<T> is_large = x > 1e9;
  return SharedLog1p(Select(is_large, x - 1, excess)) +
         Select(is_large, Vec<T>(std::numbers::ln2), 0);
}

template <class T>
Vec<T> Evaluate(formula::Asinh /*op*/, Vec<T> a) {
  const Vec<T> size = abs(a);
  const Vec<T> excess = size + a * a / (1 + sqrt(MulAdd(a, a, 1)));
  return FlipSign(HyperbolicArea(size, excess), a);
}

template <class T>
Vec<T> Evaluate(formula::Acosh /*op*/, Vec<T> a) {
  const Vec<T> t = a - 1;
  return Select(a < 1, kNan<T>,
                HyperbolicArea(a, t + sqrt(MulAdd(t, t, t + t))));
}

template <class T>
Vec<T> Evaluate(formula::Atanh /*op*/, Vec<T> a) {
  const Vec<T> size = abs(a);
  const Vec<T> y = 0.5 * SharedLog1p(2 * MulAdd(size, size / (1 - size), size));
  return Select(size > 1, kNan<T>, FlipSign(y, a));
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_ELEMENTARY_H_
