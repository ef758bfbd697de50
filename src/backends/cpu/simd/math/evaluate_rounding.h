// The values of the ops in base/rounding.h. All are exact or rounded once.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_ROUNDING_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_ROUNDING_H_

#include <cmath>
#include <limits>
#include <type_traits>

#include "src/backends/cpu/simd/math/approximation.h"
#include "src/backends/cpu/simd/math/wrapping.h"
#include "src/backends/cpu/simd/native.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/base/rounding.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

template <class T>
Vec<T> Evaluate(formula::CopySign /*op*/, Vec<T> a, Vec<T> b) {
  return FlipSign(abs(a), b);
}

template <class T>
Vec<T> Evaluate(formula::Round /*op*/, Vec<T> a) {
  constexpr T kBig = kFirstWithoutFraction<T>;
  const Vec<T> size = abs(a);
  return Select(size < kBig, FlipSign(size + kBig - kBig, a), a);
}

template <class T>
Vec<T> Evaluate(formula::Floor /*op*/, Vec<T> a) {
  const Vec<T> nearest = Evaluate(formula::Round{}, a);
  return Select(nearest > a, nearest - 1, nearest);
}

template <class T>
Vec<T> Evaluate(formula::Ceil /*op*/, Vec<T> a) {
  return -Evaluate(formula::Floor{}, -a);
}

template <class T>
Vec<T> Evaluate(formula::Trunc /*op*/, Vec<T> a) {
  return FlipSign(Evaluate(formula::Floor{}, abs(a)), a);
}

template <class T>
Vec<T> Evaluate(formula::RoundHalfAway /*op*/, Vec<T> a) {
  const Vec<T> whole = Evaluate(formula::Trunc{}, a);
  return Select(abs(a - whole) >= 0.5, whole + FlipSign(1, a), whole);
}

template <class T>
[[gnu::noinline]] Vec<T> Evaluate(formula::Fmod /*op*/, Vec<T> a, Vec<T> b) {
  return LaneByLane([](T x, T y) { return std::fmod(x, y); }, a, b);
}

template <class T>
Vec<T> Evaluate(formula::Remainder /*op*/, Vec<T> a, Vec<T> b) {
  return LaneByLane([](T x, T y) { return std::remainder(x, y); }, a, b);
}

// Whether a quotient rounded towards 0, which left `rest`, is above its floor.
template <class V>
auto WasRoundedUp(V rest, V divisor) {
  return (rest < 0 && divisor > 0) || (rest > 0 && divisor < 0);
}

template <class T>
Vec<T> Evaluate(formula::Mod /*op*/, Vec<T> a, Vec<T> b) {
  const Vec<T> rest = Evaluate(formula::Fmod{}, a, b);
  return Select(WasRoundedUp(rest, b), rest + b, FlipSign(abs(rest), b));
}

// Not the floor of a / b, which may have been rounded up to a whole number.
template <class T>
Vec<T> Evaluate(formula::FloorDiv /*op*/, Vec<T> a, Vec<T> b) {
  const Vec<T> rest = Evaluate(formula::Fmod{}, a, b);
  const Vec<T> whole = Evaluate(formula::Round{}, (a - rest) / b);
  const Vec<T> y = Select(WasRoundedUp(rest, b), whole - 1, whole);
  const Vec<T> quotient = a / b;
  return Select(b == 0, quotient, FlipSign(abs(y), quotient));
}

// The processor traps on a divisor of 0, and on the least integer over -1.
template <class T>
bool MayTrap(Wrapping<T> divisor) {
  return divisor == 0 || (std::is_signed_v<T> && divisor == -1);
}

template <class T>
Wrapping<T> Evaluate(formula::Mod /*op*/, Wrapping<T> a, Wrapping<T> b) {
  if (MayTrap(b)) return 0;
  const Wrapping<T> rest = a.value % b.value;
  return WasRoundedUp(rest, b) ? rest + b : rest;
}

template <class T>
Wrapping<T> Evaluate(formula::FloorDiv /*op*/, Wrapping<T> a, Wrapping<T> b) {
  if (MayTrap(b)) return a * b;
  const Wrapping<T> whole = a.value / b.value;
  return WasRoundedUp(a - whole * b, b) ? whole - 1 : whole;
}

template <class T>
Mask<T> Evaluate(formula::IsInf /*op*/, Vec<T> a) {
  return abs(a) == kInfinity<T>;
}

template <class T>
Mask<T> Evaluate(formula::IsFinite /*op*/, Vec<T> a) {
  return abs(a) < kInfinity<T>;
}

template <class T>
Mask<T> Evaluate(formula::SignBit /*op*/, Vec<T> a) {
  return HasSignBit(a);
}

template <class T>
[[gnu::noinline]] Vec<T> Evaluate(formula::Ldexp /*op*/, Vec<T> a, Vec<T> b) {
  // Any larger exponent gives 0 or ∞ too.
  constexpr T kLimit = 4 * std::numeric_limits<T>::max_exponent;
  return LaneByLane(
      [](T x, T n) {
        return std::isnan(n) ? n : std::ldexp(x, static_cast<int>(n));
      },
      a, AtMost(AtLeast(b, -kLimit), kLimit));
}

template <class T>
Vec<T> Evaluate(formula::Fma /*op*/, Vec<T> a, Vec<T> b, Vec<T> c) {
  if constexpr (native::kHasFma) {
    return MulAdd(a, b, c);
  } else {
    return LaneByLane([](T x, T y, T z) { return std::fma(x, y, z); }, a, b, c);
  }
}

template <class T>
Vec<T> Evaluate(formula::Fdim /*op*/, Vec<T> a, Vec<T> b) {
  return Select(a <= b, 0, a - b);
}

template <class T>
Vec<T> Evaluate(formula::Fmax /*op*/, Vec<T> a, Vec<T> b) {
  return Select(a < b || isnan(a), b, a);
}

template <class T>
Vec<T> Evaluate(formula::Fmin /*op*/, Vec<T> a, Vec<T> b) {
  return Select(b < a || isnan(a), b, a);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_ROUNDING_H_
