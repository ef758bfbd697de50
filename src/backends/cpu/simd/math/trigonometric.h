// Sine and cosine.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_TRIGONOMETRIC_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_TRIGONOMETRIC_H_

#include <cmath>
#include <numbers>

#include "src/backends/cpu/simd/math/approximation.h"
#include "src/backends/cpu/simd/native.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// Up to here, the products in the reduction by π/2 below are exact.
template <class T>
inline constexpr T kModerateAngle = kIsSingle<T> ? 6400 : 1.6e6;

// sin(x + quarter_turns π/2) for 0 <= x <= kModerateAngle.
template <class T>
[[gnu::always_inline]] inline Vec<T> ModerateSine(Vec<T> x,
                                                  unsigned quarter_turns) {
  const Vec<T> rounded = MulAdd(x, 2 / std::numbers::pi, kRounder<T>);
  const Vec<T> n = rounded - kRounder<T>;
  // Cody and Waite: r = x - n π/2, with π/2 in four short parts.
  Vec<T> r = MulAdd(n, kIsSingle<T> ? -0x1.922p0 : -0x1.921fb544p0, x);
  r = MulAdd(n, kIsSingle<T> ? 0x1.2aep-18 : -0x1.0b4611a6p-34, r);
  r = MulAdd(n, kIsSingle<T> ? 0x1.deap-31 : -0x1.3198a2ep-69, r);
  r = MulAdd(n, kIsSingle<T> ? -0x1.184698p-44 : -0x1.b839a252049c1p-104, r);

  // Minimax fits on |r| <= π/4.
  const Vec<T> z = r * r;
  const Vec<T> sine_series =
      kIsSingle<T>
          ? Polynomial(z, -0.16666655, 0.008332155, -0.0001951406)
          : Polynomial(z, -0.1666666666666663, 0.008333333333321865,
                       -0.0001984126982935023, 2.755731352734411e-06,
                       -2.5050731507211373e-08, 1.5895208238796307e-10);
  const Vec<T> cosine_series =
      kIsSingle<T>
          ? Polynomial(z, 0.041666646, -0.0013887336, 2.4434801e-05)
          : Polynomial(z, 0.041666666666666595, -0.0013888888888873379,
                       2.4801587288996628e-05, -2.7557314206767644e-07,
                       2.0875702820314605e-09, -1.1358556703785767e-11);
  const Vec<T> sine = MulAdd(r * z, sine_series, r);
  const Vec<T> cosine = MulAdd(z, MulAdd(z, cosine_series, -0.5), 1);

  // Bit 0 of the quadrant picks the cosine, and bit 1 negates.
  const auto quadrant = rounded.bits() + quarter_turns;
  const auto is_odd = -(quadrant & 1);
  return FlipSign(
      Vec<T>::FromBits((cosine.bits() & is_odd) | (sine.bits() & ~is_odd)),
      Vec<T>::FromBits(quadrant << (8 * sizeof(T) - 2)));
}

// Replaces the lanes of y whose angle x is not moderate. Reducing those takes
// up to a thousand bits of π, which the C library has.
template <class T>
[[gnu::noinline]] Vec<T> RedoLargeAngles(Vec<T> x, Vec<T> y,
                                         double (*function)(double)) {
  T angles[Vec<T>::kLanes];
  T results[Vec<T>::kLanes];
  x.Store(angles);
  y.Store(results);
  for (int i = 0; i < Vec<T>::kLanes; ++i) {
    if (angles[i] > kModerateAngle<T>) results[i] = function(angles[i]);
  }
  return Vec<T>::Load(results);
}

template <class T>
Vec<T> sin(Vec<T> x) {
  const Vec<T> size = abs(x);
  Vec<T> y = ModerateSine(size, 0);
  if (Any(size > kModerateAngle<T>)) [[unlikely]] {
    y = RedoLargeAngles(size, y, std::sin);
  }
  return FlipSign(y, x);
}

template <class T>
Vec<T> cos(Vec<T> x) {
  const Vec<T> size = abs(x);
  Vec<T> y = ModerateSine(size, 1);
  if (Any(size > kModerateAngle<T>)) [[unlikely]] {
    y = RedoLargeAngles(size, y, std::cos);
  }
  return y;
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_TRIGONOMETRIC_H_
