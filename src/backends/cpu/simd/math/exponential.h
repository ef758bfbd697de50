// The exponential, the logarithm and the functions made of them. Polynomials
// are minimax fits for the relative error of the function that they serve.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EXPONENTIAL_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EXPONENTIAL_H_

#include <bit>
#include <limits>
#include <numbers>

#include "src/backends/cpu/simd/math/approximation.h"
#include "src/backends/cpu/simd/native.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// ln 2 in two parts. The first is short, so its product with an exponent is
// exact.
template <class T>
inline constexpr T kLn2High = kIsSingle<T> ? 0x1.62e4p-1 : 0x1.62e42fefa4p-1;
template <class T>
inline constexpr T kLn2Low =
    kIsSingle<T> ? 0x1.7f7d1cp-20 : -0x1.8432a1b0e2634p-43;

// Beyond this, in either direction, eˣ rounds to 0 or ∞.
template <class T>
inline constexpr T kExpLimit = kIsSingle<T> ? 105 : 746;

// Below this, eˣ is less than half of the least subnormal number. Many CPUs
// take a hundred cycles over a product that underflows, and masks make such
// arguments common. So there it is 0 that gets scaled by the power of two.
template <class T>
inline constexpr T kExpVanishes = (std::numeric_limits<T>::min_exponent -
                                   std::numeric_limits<T>::digits - 1) *
                                  std::numbers::ln2;

// eʳ - 1 for |r| <= ln(2) / 2.
template <class T>
[[gnu::always_inline]] inline Vec<T> Expm1NearZero(Vec<T> r) {
  if constexpr (kIsSingle<T>) {
    return MulAdd(r * r,
                  Polynomial(r, 0.49999997, 0.16666543, 0.041667204,
                             0.008366584, 0.0013882449),
                  r);
  } else {
    return MulAdd(r * r,
                  Polynomial(r, 0.5000000000000006, 0.16666666666666594,
                             0.041666666666575376, 0.008333333333386431,
                             0.0013888888931972681, 0.00019841269726366241,
                             2.4801504807072884e-05, 2.7557400481597743e-06,
                             2.7626219083195186e-07, 2.505616064918508e-08),
                  r);
  }
}

// x = n ln 2 + remainder, with n whole, after x is clamped to ±limit.
template <class T>
struct ExpArgument {
  explicit ExpArgument(Vec<T> x, T limit = kExpLimit<T>)
      : vanishes(x < kExpVanishes<T>), is_below_limit(x < -limit) {
    x = AtMost(AtLeast(x, -limit), limit);
    n = MulAdd(x, std::numbers::log2e, kRounder<T>) - kRounder<T>;
    remainder = MulAdd(n, -kLn2Low<T>, MulAdd(n, -kLn2High<T>, x));
  }

  [[gnu::always_inline]] Vec<T> Exp() const {
    const Vec<T> significand =
        Select(vanishes, 0, 1 + Expm1NearZero(remainder));
    return native::ScaleByPowerOfTwo(significand.batch, n.batch);
  }

  // factor eˣ, which overflows or underflows only if the product does. The
  // limit must be such that the product rounds to 0 below it.
  [[gnu::always_inline]] Vec<T> ExpTimes(Vec<T> factor) const {
    const Vec<T> significand =
        Select(is_below_limit, FlipSign(Vec<T>(0), factor),
               MulAdd(factor, Expm1NearZero(remainder), factor));
    return native::ScaleByPowerOfTwo(significand.batch, n.batch);
  }

  Mask<T> vanishes;
  Mask<T> is_below_limit;
  Vec<T> n;
  Vec<T> remainder;
};

// With n in sixteenths the remainder is small enough for half the polynomial,
// and the fraction of n picks its power of 2 from a table.
template <class T>
[[gnu::always_inline]] inline Vec<T> ExpByTable(Vec<T> x) {
  static constexpr T kPowers[16] = {
      0x1.0000000000000p+0, 0x1.0b5586cf9890fp+0, 0x1.172b83c7d517bp+0,
      0x1.2387a6e756238p+0, 0x1.306fe0a31b715p+0, 0x1.3dea64c123422p+0,
      0x1.4bfdad5362a27p+0, 0x1.5ab07dd485429p+0, 0x1.6a09e667f3bcdp+0,
      0x1.7a11473eb0187p+0, 0x1.8ace5422aa0dbp+0, 0x1.9c49182a3f090p+0,
      0x1.ae89f995ad3adp+0, 0x1.c199bdd85529cp+0, 0x1.d5818dcfba487p+0,
      0x1.ea4afa2a490dap+0};
  const Mask<T> vanishes = x < kExpVanishes<T>;
  x = AtMost(AtLeast(x, -kExpLimit<T>), kExpLimit<T>);
  const Vec<T> rounded = MulAdd(x, std::numbers::log2e, kRounder<T> / 16);
  const Vec<T> n = rounded - kRounder<T> / 16;
  const Vec<T> r = MulAdd(n, -kLn2Low<T>, MulAdd(n, -kLn2High<T>, x));
  const Vec<T> power = native::LookUp(kPowers, rounded.bits());
  const Vec<T> expm1 =
      MulAdd(r * r,
             Polynomial(r, 0.5, 0.16666666665296223, 0.04166666666495362,
                        0.008333449934107185, 0.0013889034639665864),
             r);
  const Vec<T> significand = Select(vanishes, 0, MulAdd(power, expm1, power));
  return native::ScaleByPowerOfTwo(significand.batch, n.batch);
}

template <class T>
[[gnu::always_inline]] inline Vec<T> exp(Vec<T> x) {
  if constexpr (!kIsSingle<T>) {
    if (native::HasLookUp()) return ExpByTable(x);
  }
  return ExpArgument<T>(x).Exp();
}

// (e²ˣ - 1) / (e²ˣ + 1), with e²ˣ = 2ⁿ (1 + p) so that nothing cancels near 0.
// One part of ln 2 is enough: its error grows as n, but its effect falls as
// 2⁻ⁿ.
template <class T>
[[gnu::always_inline]] inline Vec<T> tanh(Vec<T> x) {
  constexpr T kBiasedRounder = kRounder<T> + Vec<T>::kExponentBias;
  const Vec<T> size = AtMost(abs(x), 20);
  const Vec<T> rounded = MulAdd(size, 2 * std::numbers::log2e, kBiasedRounder);
  const Vec<T> p = Expm1NearZero(
      MulAdd(rounded - kBiasedRounder, -std::numbers::ln2, size + size));
  const auto power = Vec<T>::FromBits(rounded.bits() << Vec<T>::kFractionBits);
  return FlipSign(MulAdd(power, p, power - 1) / MulAdd(power, p, power + 1), x);
}

template <class T>
[[gnu::always_inline]] inline Vec<T> sigmoid(Vec<T> x) {
  const Vec<T> small = exp(-abs(x));
  return Select(x < 0, small, 1) / (1 + small);
}

// x = 2ᵏ (1 + f) with 1 + f in [√½, √2), for a finite x > 0.
template <class T>
struct LogArgument {
  [[gnu::always_inline]] explicit LogArgument(Vec<T> x) {
    using Word = typename Vec<T>::Word;
    constexpr int kShift = Vec<T>::kFractionBits;
    constexpr T kBig = kFirstWithoutFraction<T>;
    constexpr auto kRootHalf =
        std::bit_cast<Word>(std::numbers::sqrt2_v<T> / 2);
    constexpr T kOffset = kBig + Vec<T>::kExponentBias;

    const Mask<T> subnormal = x < std::numeric_limits<T>::min();
    // The sum carries into the exponent from a significand of √2 upwards.
    const auto bits = Select(subnormal, x * kBig, x).bits() +
                      (std::bit_cast<Word>(T{1}) - kRootHalf);
    k = Vec<T>::FromBits(bits >> kShift | std::bit_cast<Word>(kBig)) -
        Select(subnormal, Vec<T>(kOffset + kShift), kOffset);
    f = Vec<T>::FromBits((bits & ((Word{1} << kShift) - 1)) + kRootHalf) - 1;
  }

  Vec<T> k;
  Vec<T> f;
};

// ln x + correction, for a correction of at most an ulp or so. With
// s = f / (2 + f), ln(1 + f) = 2 atanh s = 2s + s³ P(s²), and 2s = f - s f.
template <class T>
[[gnu::always_inline]] inline Vec<T> CorrectedLog(Vec<T> x, Vec<T> correction) {
  const auto [k, f] = LogArgument<T>(x);
  const Vec<T> s = f / (2 + f);
  const Vec<T> z = s * s;
  const Vec<T> series =
      kIsSingle<T> ? Polynomial(z, 0.66666776, 0.3997749, 0.2987316)
                   : Polynomial(z, 0.6666666666666735, 0.39999999999410896,
                                0.2857142874329938, 0.22222198472704707,
                                0.18183569892259868, 0.15313899696678782,
                                0.1479754046989743);
  const Vec<T> small =
      MulAdd(s, MulAdd(z, series, -f), MulAdd(k, kLn2Low<T>, correction));
  const Vec<T> y = MulAdd(k, kLn2High<T>, f + small);
  return Select(x > 0, Select(x == kInfinity<T>, x, y),
                Select(x == 0, Vec<T>(-kInfinity<T>), kNan<T>));
}

template <class T>
[[gnu::always_inline]] inline Vec<T> log(Vec<T> x) {
  return CorrectedLog<T>(x, 0);
}

// What rounding 1 + x to u loses comes back through the slope 1 / u.
template <class T>
[[gnu::always_inline]] inline Vec<T> log1p(Vec<T> x) {
  const Vec<T> u = 1 + x;
  return Select(u == 1, x, CorrectedLog(u, (x - (u - 1)) / u));
}

template <class T>
Vec<T> softplus(Vec<T> x) {
  return AtLeast(x, 0) + log1p(exp(-abs(x)));
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EXPONENTIAL_H_
