// Random streams from Philox4x32-10 (Salmon et al., "Parallel random numbers:
// as easy as 1, 2, 3", 2011).
//
// key[0] is the cipher's key, key[1] the high half of its counter, and the low
// half counts up from 0. Eight counters make a group of 128 bytes: the first
// 64 bits of each output, and then the last 64 of each. An element takes the
// bytes at its own position, so the width of a vector does not matter.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_RANDOM_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_RANDOM_H_

#include <bit>
#include <cstdint>
#include <cstring>
#include <numbers>

#include "src/backends/cpu/simd/math/exponential.h"
#include "src/backends/cpu/simd/math/trigonometric.h"
#include "src/backends/cpu/simd/native.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// 128 bits for each lane.
struct RandomBits {
  native::Bits64 first;
  native::Bits64 last;
};

// Enciphers consecutive counters. Each 32-bit word of the state has a 64-bit
// lane, whose high half is ignored.
[[gnu::always_inline]] inline RandomBits Philox(const int64_t key[2],
                                                uint64_t first_counter) {
  using native::Bits64;
  constexpr uint64_t kLaneIndex[] = {0, 1, 2, 3, 4, 5, 6, 7};
  Bits64 x0;
  std::memcpy(&x0, kLaneIndex, sizeof(x0));
  x0 += first_counter;
  Bits64 x1 = x0 >> 32;
  Bits64 x2 = Bits64{} + static_cast<uint64_t>(key[1]);
  Bits64 x3 = x2 >> 32;
  Bits64 k0 = Bits64{} + static_cast<uint64_t>(key[0]);
  Bits64 k1 = k0 >> 32;
  for (int round = 0; round < 10; ++round) {
    const Bits64 p0 = native::MultiplyLowHalves(x0, Bits64{} + 0xD2511F53U);
    const Bits64 p1 = native::MultiplyLowHalves(x2, Bits64{} + 0xCD9E8D57U);
    x0 = p1 >> 32 ^ x1 ^ k0;
    x1 = p1;
    x2 = p0 >> 32 ^ x3 ^ k1;
    x3 = p0;
    k0 += 0x9E3779B9U;
    k1 += 0xBB67AE85U;
  }
  return {(x0 & 0xFFFFFFFFU) | x1 << 32, (x2 & 0xFFFFFFFFU) | x3 << 32};
}

// The high bits of each lane become the fraction of a number in [1, 2).
template <class T>
Vec<T> ToUnitInterval(native::Bits64 random) {
  using V = Vec<T>;
  const auto fraction = reinterpret_cast<typename V::Bits>(random) >>
                        (8 * sizeof(T) - V::kFractionBits);
  return V::FromBits(fraction | std::bit_cast<typename V::Word>(T{1})) - 1;
}

enum class Distribution : uint8_t { kUniform, kNormal };

template <class T>
inline constexpr int64_t kRandomGroupSize = 128 / sizeof(T);

template <Distribution kDistribution, class T>
[[gnu::noinline]] void DrawGroups(const int64_t key[2], int64_t first_group,
                                  int64_t groups, T* out) {
  constexpr int64_t kSize = kRandomGroupSize<T>;
  for (int64_t g = 0; g < groups; ++g, out += kSize) {
    for (int64_t i = 0; i < kSize / 2; i += Vec<T>::kLanes) {
      const RandomBits bits =
          Philox(key, 8 * (first_group + g) + i * sizeof(T) / 8);
      Vec<T> u = ToUnitInterval<T>(bits.first);
      Vec<T> v = ToUnitInterval<T>(bits.last);
      if constexpr (kDistribution == Distribution::kNormal) {
        // Box and Muller. The radius is finite because 1 - u is never 0.
        const Vec<T> radius = sqrt(-2 * log(1 - u));
        const Vec<T> angle = 2 * std::numbers::pi * v;
        u = radius * ModerateSine(angle, 1);
        v = radius * ModerateSine(angle, 0);
      }
      u.Store(out + i);
      v.Store(out + kSize / 2 + i);
    }
  }
}

// A RandomLoop.
template <Distribution kDistribution, class T>
void Draw(const int64_t key[2], int64_t first, int64_t n, void* out) {
  constexpr int64_t kSize = kRandomGroupSize<T>;
  T* to = static_cast<T*>(out);
  while (n > 0) {
    const int64_t skipped = first % kSize;
    int64_t count = n / kSize * kSize;
    if (skipped == 0 && count > 0) {
      DrawGroups<kDistribution>(key, first / kSize, n / kSize, to);
    } else {
      T group[kSize];
      DrawGroups<kDistribution>(key, first / kSize, 1, group);
      count = n < kSize - skipped ? n : kSize - skipped;
      std::memcpy(to, group + skipped, count * sizeof(T));
    }
    first += count;
    to += count;
    n -= count;
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_RANDOM_H_
