// Conversions between vectors of floats and of the 16-bit floating dtypes. They
// give what those of core/narrow_float.h do, but for the payload of a NaN. Like
// native.h, this file names instruction sets.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NARROW_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NARROW_H_

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/core/dtype.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// The bits of as many narrow elements as a Vec<float> has lanes.
struct NarrowVec {
  using Element = uint16_t;
  using Bits = uint16_t __attribute__((vector_size(sizeof(Vec<float>) / 2)));
  static constexpr int kLanes = Vec<float>::kLanes;

  static NarrowVec Splat(uint16_t value) { return {Bits{} + value}; }
  static NarrowVec Load(const uint16_t* from) {
    NarrowVec x;
    std::memcpy(&x.bits, from, sizeof(Bits));
    return x;
  }
  void Store(uint16_t* to) const { std::memcpy(to, &bits, sizeof(Bits)); }

  // These touch the first `count` lanes. The rest load as zero.
  static NarrowVec Load(const uint16_t* from, int count) {
#if defined(__AVX512F__)
    return {reinterpret_cast<Bits>(
        _mm256_maskz_loadu_epi16(native::FirstLanes(count), from))};
#else
    NarrowVec x = {};
    std::memcpy(&x.bits, from, count * sizeof(uint16_t));
    return x;
#endif
  }
  void Store(uint16_t* to, int count) const {
#if defined(__AVX512F__)
    _mm256_mask_storeu_epi16(to, native::FirstLanes(count),
                             reinterpret_cast<__m256i>(bits));
#else
    std::memcpy(to, &bits, count * sizeof(uint16_t));
#endif
  }

  // Each element in the low half of a lane, and back.
  native::Bits32 Extended() const {
#if defined(__AVX512F__)
    return reinterpret_cast<native::Bits32>(
        _mm512_maskz_cvtepu16_epi32(-1, reinterpret_cast<__m256i>(bits)));
#elif defined(__AVX2__)
    return reinterpret_cast<native::Bits32>(
        _mm256_cvtepu16_epi32(reinterpret_cast<__m128i>(bits)));
#else
    return __builtin_convertvector(bits, native::Bits32);
#endif
  }
  static NarrowVec Packed(native::Bits32 lanes) {
    return {__builtin_convertvector(lanes, Bits)};
  }

  Bits bits;
};

template <class Narrow>
Vec<float> WidenedLanes(NarrowVec x) {
  using V = Vec<float>;
  if constexpr (std::is_same_v<Narrow, BFloat16Element>) {
    return V::FromBits(x.Extended() << 16);
  } else {
#if defined(__AVX512F__)
    return native::Batch<float>(
        _mm512_maskz_cvtph_ps(-1, reinterpret_cast<__m256i>(x.bits)));
#elif defined(__F16C__) && defined(__AVX2__)
    return native::Batch<float>(
        _mm256_cvtph_ps(reinterpret_cast<__m128i>(x.bits)));
#elif defined(__aarch64__)
    return native::Batch<float>(vcvt_f32_f16(vreinterpret_f16_u16(x.bits)));
#else
    // A subnormal's fraction under the exponent of ½ is ½ plus its value.
    const V::Bits bits = x.Extended();
    const V::Bits magnitude = bits & 0x7FFF;
    const V::Bits normal = (magnitude << 13) + ((127 - 15) << 23);
    const V::Bits wide = magnitude < 0x400
                             ? (V::FromBits(magnitude | 126 << 23) - 0.5).bits()
                         : magnitude < 0x7C00 ? normal
                                              : normal | 255 << 23;
    return V::FromBits(wide | (bits ^ magnitude) << 16);
#endif
  }
}

// To the nearest, with ties to even.
template <class Narrow>
NarrowVec NarrowedLanes(Vec<float> x) {
  using V = Vec<float>;
  if constexpr (std::is_same_v<Narrow, BFloat16Element>) {
    // The carry could turn a NaN into ∞, or run on into the sign.
    const V::Bits bits = x.bits();
    const V rounded = Select(isnan(x), V::FromBits(bits | 1 << 22),
                             V::FromBits(bits + 0x7FFF + (bits >> 16 & 1)));
    return NarrowVec::Packed(rounded.bits() >> 16);
  } else {
#if defined(__AVX512F__)
    return {reinterpret_cast<NarrowVec::Bits>(
        _mm512_maskz_cvtps_ph(-1, x.batch, _MM_FROUND_TO_NEAREST_INT))};
#elif defined(__F16C__) && defined(__AVX2__)
    return {reinterpret_cast<NarrowVec::Bits>(
        _mm256_cvtps_ph(x.batch, _MM_FROUND_TO_NEAREST_INT))};
#elif defined(__aarch64__)
    return {vreinterpret_u16_f16(vcvt_f16_f32(x.batch))};
#else
    // Adding ½ rounds a small number to a multiple of 2⁻²⁴, which leaves the
    // fraction of a subnormal in the low bits.
    const V size = AtMost(abs(x), V(0x1p16));
    const V::Bits bits = size.bits();
    const V::Bits normal =
        (bits - ((127 - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
    const V::Bits narrow = bits < (127 - 14) << 23
                               ? (size + 0.5).bits() - (126 << 23)
                           : bits <= 255 << 23 ? normal
                                               : V::Bits{} + 0x7E00;
    return NarrowVec::Packed(narrow | (x.bits() >> 16 & 0x8000));
#endif
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NARROW_H_
