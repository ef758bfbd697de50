// NaN, infinity and tests for them that hold in a program built with
// -ffast-math.
//
// That flag lets the compiler replace std::isnan by false and std::isfinite by
// true, and a header is compiled with its user's flags. So code in headers
// classifies numbers with these.

#ifndef TAPEFLOW_BASE_FLOAT_CLASS_H_
#define TAPEFLOW_BASE_FLOAT_CLASS_H_

#include <bit>
#include <cmath>
#include <cstdint>

namespace tapeflow::internal::ieee {

#if __FINITE_MATH_ONLY__

inline constexpr uint64_t kInfinityBits = uint64_t{0x7ff} << 52;

// The empty assembly hides where the bits came from, or the compiler could
// still reason that they are those of a finite number.
[[gnu::always_inline]] inline uint64_t MagnitudeBits(double x) {
  auto bits = std::bit_cast<uint64_t>(x);
  asm("" : "+r"(bits));
  return bits & ~(uint64_t{1} << 63);
}

[[gnu::always_inline]] inline bool IsNan(double x) {
  return MagnitudeBits(x) > kInfinityBits;
}
[[gnu::always_inline]] inline bool IsInfinite(double x) {
  return MagnitudeBits(x) == kInfinityBits;
}
[[gnu::always_inline]] inline bool IsFinite(double x) {
  return MagnitudeBits(x) < kInfinityBits;
}
// With -ffast-math, x == 0 can hold for a NaN.
[[gnu::always_inline]] inline bool IsZero(double x) {
  return MagnitudeBits(x) == 0;
}

#else

[[gnu::always_inline]] inline bool IsNan(double x) { return std::isnan(x); }
[[gnu::always_inline]] inline bool IsInfinite(double x) {
  return std::isinf(x);
}
[[gnu::always_inline]] inline bool IsFinite(double x) {
  return std::isfinite(x);
}
[[gnu::always_inline]] inline bool IsZero(double x) { return x == 0; }

#endif

// The double with these bits, of which the compiler knows nothing. With
// -ffast-math it may drop the code around a NaN or an infinity that it can see.
[[gnu::always_inline]] inline double FromHiddenBits(uint64_t bits) {
  asm("" : "+r"(bits));
  return std::bit_cast<double>(bits);
}
inline double Infinity() { return FromHiddenBits(uint64_t{0x7ff} << 52); }
inline double Nan() { return FromHiddenBits(uint64_t{0xfff} << 51); }

}  // namespace tapeflow::internal::ieee

#endif  // TAPEFLOW_BASE_FLOAT_CLASS_H_
