// Conversions of one number between float32 and the 16-bit floating dtypes.

#ifndef TAPEFLOW_SRC_CORE_NARROW_FLOAT_H_
#define TAPEFLOW_SRC_CORE_NARROW_FLOAT_H_

#include <bit>
#include <cstdint>

#include "tapeflow/core/dtype.h"

namespace tapeflow::internal {

// A bfloat16 is the upper half of a float32.
constexpr float Widened(BFloat16Element x) {
  return std::bit_cast<float>(uint32_t{x.bits} << 16);
}

// A subnormal is its fraction times 2⁻²⁴. Otherwise the exponent's bias goes
// from 15 to 127, and that of ∞ and NaN from 31 to 255.
constexpr float Widened(Float16Element x) {
  const uint32_t magnitude = x.bits & 0x7FFFU;
  const uint32_t rebias = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
  const uint32_t wide =
      magnitude < 0x400
          ? std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
          : (magnitude << 13) + (rebias << 23);
  return std::bit_cast<float>(wide | (x.bits & 0x8000U) << 16);
}

// The element of a narrow dtype that is in the low bits of a word.
constexpr float Widened(DType dtype, uint64_t word) {
  const auto bits = static_cast<uint16_t>(word);
  return dtype == DType::kFloat16 ? Widened(Float16Element{bits})
                                  : Widened(BFloat16Element{bits});
}

// bits / 2^shift, to the nearest and with ties to even.
constexpr uint32_t RoundedShift(uint32_t bits, uint32_t shift) {
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

// The nearest Narrow, with ties to even. A carry out of the fraction raises the
// exponent, which is right, and past the largest number gives ∞.
template <class Narrow>
constexpr Narrow Narrowed(float x) {
  constexpr uint32_t kInfinity = 0x7F800000;
  const auto bits = std::bit_cast<uint32_t>(x);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  uint32_t narrow = 0;
  if constexpr (kDTypeOf<Narrow> == DType::kBFloat16) {
    narrow = magnitude > kInfinity ? 0x7FC0 : RoundedShift(magnitude, 16);
  } else if (const uint32_t exponent = magnitude >> 23; exponent >= 127 + 16) {
    narrow = magnitude > kInfinity ? 0x7E00 : 0x7C00;
  } else if (exponent >= 127 - 14) {
    narrow = RoundedShift(magnitude - ((127U - 15) << 23), 13);
  } else if (exponent >= 127 - 25) {
    narrow = RoundedShift((magnitude & 0x7FFFFFU) | 0x800000U, 126 - exponent);
  }
  return {static_cast<uint16_t>(narrow | (bits >> 16 & 0x8000U))};
}

// `x` cut to 13 significant bits, the last of which is set if any were lost.
// That is two more than a float16 has, so it lies on the same side of every tie
// as `x`. And a float holds it, so rounding by way of float32 rounds only once.
constexpr double RoundedToOdd(double x) {
  constexpr uint64_t kLost = (uint64_t{1} << 40) - 1;
  const auto bits = std::bit_cast<uint64_t>(x);
  return std::bit_cast<double>((bits | ((bits & kLost) + kLost)) & ~kLost);
}

// A large integer is first cut in the same way, so that a double holds it.
constexpr double RoundedToOdd(int64_t x) {
  constexpr int64_t kLost = (1 << 11) - 1;
  constexpr int64_t kLarge = int64_t{1} << 53;
  if (x > kLarge || x < -kLarge) x = (x | ((x & kLost) + kLost)) & ~kLost;
  return RoundedToOdd(static_cast<double>(x));
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_NARROW_FLOAT_H_
