// The values of the ops in base/special.h, and of the activations in
// base/activation.h, which rest on them. Polynomials are Chebyshev fits.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_SPECIAL_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_SPECIAL_H_

#include <cmath>
#include <limits>
#include <numbers>

#include "src/backends/cpu/simd/math/approximation.h"
#include "src/backends/cpu/simd/math/evaluate_elementary.h"
#include "src/backends/cpu/simd/math/exponential.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/base/activation.h"
#include "tapeflow/base/special.h"
#include "tapeflow/base/special_values.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// Beyond this the normal density rounds to 0.
inline constexpr double kNormalLimit = 40;

// exp(x²) erfc x for x >= 0. Times 1 + 2x, that is a gentle function of
// u = x / (x + 3), which maps the half line to [0, 1).
template <class T>
[[gnu::noinline]] Vec<T> ScaledErfc(Vec<T> x) {
  x = AtMost(x, std::numeric_limits<T>::max() / 4);
  const Vec<T> u = x / (x + 3);
  const Vec<T> q = MulAdd(u, 2, -1);
  const Vec<T> series =
      kIsSingle<T>
          ? Polynomial(q, 0.50601614, -0.777258, 0.6821335, -0.42284986,
                       0.18430084, -0.047643304, 0.000111919086, 0.004832815,
                       -0.0010778256, -0.00032332295, 0.00013630169)
          : Polynomial(q, 0.5060161165394593, -0.7772583287886212,
                       0.6821337400817196, -0.4228434226762383,
                       0.1842960958456243, -0.047680041156435225,
                       0.0001390113191434513, 0.004919772295387198,
                       -0.0011423915770748872, -0.0004172728263272829,
                       0.00020695322669725307, 4.324478162166389e-05,
                       -3.3345811636497675e-05, -6.853074343113156e-06,
                       5.390053310216409e-06, 1.549890435363038e-06,
                       -8.36213652171644e-07, -3.8990106307630153e-07,
                       1.0669976414521546e-07, 8.998179142801046e-08,
                       -6.366097361665595e-09, -1.584988821132757e-08,
                       -1.1509076845804515e-09, 1.5147059724713537e-09,
                       2.5813783725608267e-10);
  return MulAdd(u, series, 1) / MulAdd(x, 2, 1);
}

// factor exp(-rate x²) for 0 <= x <= kNormalLimit and a rate of 1 or ½. The
// exponential would magnify the rounding of x², so that is kept.
template <class T>
[[gnu::noinline]] Vec<T> TimesGaussian(Vec<T> factor, T rate, Vec<T> x) {
  const auto [high, low] = ExactProduct(x, x * -rate);
  ExpArgument<T> argument(high, kExpLimit<T> + 1);
  argument.remainder = argument.remainder + low;
  return argument.ExpTimes(factor);
}

// Φ(-x) exp(x² / 2) for x >= 0.
template <class T>
Vec<T> ScaledNormalTail(Vec<T> x) {
  return 0.5 * ScaledErfc(x * (std::numbers::sqrt2 / 2));
}

template <class T>
Vec<T> Evaluate(formula::Erfc /*op*/, Vec<T> a) {
  const Vec<T> size = AtMost(abs(a), kNormalLimit);
  const Vec<T> tail = TimesGaussian<T>(ScaledErfc(size), 1, size);
  return Select(a < 0, 2 - tail, tail);
}

template <class T>
[[gnu::noinline]] Vec<T> Evaluate(formula::Erf /*op*/, Vec<T> a) {
  const Vec<T> z = a * a;
  const Vec<T> series =
      kIsSingle<T>
          ? Polynomial(z, 0.12837917, -0.37612626, 0.11283594, -0.026854211,
                       0.0051890872, -0.00080168643, 7.875875e-05)
          : Polynomial(z, 0.1283791670955126, -0.3761263890318375,
                       0.11283791670954879, -0.026866170645076792,
                       0.0052239776248180145, -0.000854832698083379,
                       0.0001205533111164271, -1.4925595266831182e-05,
                       1.6461000484121368e-06, -1.6350312701054695e-07,
                       1.4659775274047436e-08, -1.1372848856791674e-09,
                       5.957176147748911e-11);
  const Vec<T> central = MulAdd(a, series, a);
  if (All(z < 1)) return central;
  return Select(z < 1, central,
                FlipSign(1 - Evaluate(formula::Erfc{}, AtMost(abs(a), 6)), a));
}

template <class T>
Vec<T> Evaluate(formula::NormalCdf /*op*/, Vec<T> a) {
  const Vec<T> size = AtMost(abs(a), kNormalLimit);
  const Vec<T> tail = TimesGaussian<T>(ScaledNormalTail(size), 0.5, size);
  return Select(a < 0, tail, 1 - tail);
}

template <class T>
Vec<T> Evaluate(formula::LogNormalCdf /*op*/, Vec<T> a) {
  const Vec<T> scaled = ScaledNormalTail(abs(a));
  const Vec<T> tail =
      TimesGaussian<T>(scaled, 0.5, AtMost(abs(a), kNormalLimit));
  return Select(a < 0, MulAdd(-0.5 * a, a, log(scaled)), SharedLog1p(-tail));
}

// The x with Φ(x) = ½ + offset, for |offset| <= ¼, by Halley's method from the
// start of the series.
template <class T>
Vec<T> CentralQuantile(Vec<T> offset) {
  const Vec<T> s = offset / formula::kNormalDensityAtZero;
  Vec<T> x = s * Polynomial(s * s, 1, 1.0 / 6, 7.0 / 120);
#pragma GCC unroll 1
  for (int i = 0; i < (kIsSingle<T> ? 1 : 2); ++i) {
    const Vec<T> area =
        0.5 * Evaluate(formula::Erf{}, x * (std::numbers::sqrt2 / 2));
    const Vec<T> step = (area - offset) / formula::NormalDensity(x);
    x = x - step / MulAdd(0.5 * x, step, 1);
  }
  return x;
}

// The t with Φ(-t) = tail, for 0 < tail <= ¼, by Halley's method on the
// logarithms from the asymptotic solution.
template <class T>
Vec<T> TailQuantile(Vec<T> tail) {
  const Vec<T> target = log(tail);
  Vec<T> t =
      sqrt(AtLeast(-2 * target - log(-4 * std::numbers::pi * target), 0.25));
#pragma GCC unroll 1
  for (int i = 0; i < (kIsSingle<T> ? 2 : 3); ++i) {
    const Vec<T> scaled = ScaledNormalTail(t);
    const Vec<T> hazard = formula::kNormalDensityAtZero / scaled;
    const Vec<T> step = MulAdd(-0.5 * t, t, log(scaled) - target) / hazard;
    t = t + step / MulAdd(0.5 * (hazard - t), step, 1);
  }
  return t;
}

template <class T>
Vec<T> Evaluate(formula::InverseNormalCdf /*op*/, Vec<T> a) {
  const Vec<T> offset = a - 0.5;
  const Vec<T> tail = AtMost(a, 1 - a);
  const Vec<T> size = Select(tail == 0, kInfinity<T>, TailQuantile(tail));
  return Select(tail > 0.25, CentralQuantile(offset), FlipSign(size, offset));
}

// std::lgamma writes the sign to a global, which threads would race on.
template <class T>
Vec<T> Evaluate(formula::Lgamma /*op*/, Vec<T> a) {
  return LaneByLane(
      [](double x) {
        int sign = 0;
        return lgamma_r(x, &sign);
      },
      a);
}

template <class T>
Vec<T> Evaluate(formula::Tgamma /*op*/, Vec<T> a) {
  return LaneByLane([](double x) { return std::tgamma(x); }, a);
}

// function(n, x) in each lane, or NaN where n cannot be a derivative's order.
template <class T>
[[gnu::noinline]] Vec<T> DerivativeByLane(double (*function)(int, double),
                                          Vec<T> order, Vec<T> at) {
  constexpr double kOrderLimit = 1 << 16;
  return LaneByLane(
      [function](double n, double x) {
        return n >= 0 && n < kOrderLimit ? function(static_cast<int>(n), x)
                                         : kNan<double>;
      },
      order, at);
}

template <class T>
Vec<T> Evaluate(formula::Polygamma /*op*/, Vec<T> a, Vec<T> b) {
  return DerivativeByLane(PolygammaValue, b, a);
}

template <class T>
Vec<T> Evaluate(formula::Sinc /*op*/, Vec<T> a, Vec<T> b) {
  return DerivativeByLane(SincValue, b, a);
}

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

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_SPECIAL_H_
