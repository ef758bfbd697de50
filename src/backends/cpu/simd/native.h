// What xsimd lacks, or does differently from one version to the next. No other
// part of the vector kernels names an instruction set.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NATIVE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NATIVE_H_

// x86/recorded_vectors.h has a namespace `native` of its own.
#ifndef TAPEFLOW_RECORDS_VECTORS

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>
#include <xsimd/xsimd.hpp>

#if defined(__AVX512F__)
#define TAPEFLOW_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define TAPEFLOW_X86(name) _mm256_##name
#elif defined(__SSE2__)
#define TAPEFLOW_X86(name) _mm_##name
#endif

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

template <class T>
inline constexpr bool kIsSingle = std::is_same_v<T, float>;

namespace native {

template <class T>
using Batch = xsimd::batch<T>;
template <class T>
using BatchMask = xsimd::batch_bool<T>;
template <class T>
inline constexpr int kLanes = Batch<T>::size;

// The lanes as unsigned integers. These are the compiler's own vectors, whose
// casts, shifts and shuffles are spelled the same way everywhere.
using Bits32 = uint32_t __attribute__((vector_size(sizeof(Batch<float>))));
using Bits64 = uint64_t __attribute__((vector_size(sizeof(Batch<float>))));
template <class T>
using Bits = std::conditional_t<kIsSingle<T>, Bits32, Bits64>;

template <class T>
Bits<T> ToBits(Batch<T> x) {
  return reinterpret_cast<Bits<T>>(x.data);
}

template <class T>
Batch<T> FromBits(Bits<T> bits) {
  return reinterpret_cast<typename Batch<T>::register_type>(bits);
}

template <class T>
bool Any(BatchMask<T> mask) {
  return xsimd::any(mask);
}

template <class T>
bool All(BatchMask<T> mask) {
  return xsimd::all(mask);
}

template <class T>
Batch<T> Select(BatchMask<T> mask, Batch<T> if_true, Batch<T> if_false) {
  return xsimd::select(mask, if_true, if_false);
}

template <class T>
BatchMask<T> IsNan(Batch<T> x) {
  return xsimd::isnan(x);
}

#if defined(__FMA__) || defined(__aarch64__)
inline constexpr bool kHasFma = true;
#else
inline constexpr bool kHasFma = false;
#endif

// xsimd 8 does not fuse on AVX-512.
template <class T>
Batch<T> MulAdd(Batch<T> a, Batch<T> b, Batch<T> c) {
#if defined(__FMA__)
  if constexpr (kIsSingle<T>) {
    return TAPEFLOW_X86(fmadd_ps)(a, b, c);
  } else {
    return TAPEFLOW_X86(fmadd_pd)(a, b, c);
  }
#else
  return xsimd::fma(a, b, c);
#endif
}

// a b, or 0 where either is 0.
template <class T>
Batch<T> ProductOrZero(Batch<T> a, Batch<T> b) {
  const Batch<T> zero(T{0});
#if defined(__AVX512F__)
  if constexpr (kIsSingle<T>) {
    return _mm512_maskz_mul_ps(
        _mm512_mask_cmpneq_ps_mask(_mm512_cmpneq_ps_mask(a, zero), b, zero), a,
        b);
  } else {
    return _mm512_maskz_mul_pd(
        _mm512_mask_cmpneq_pd_mask(_mm512_cmpneq_pd_mask(a, zero), b, zero), a,
        b);
  }
#else
  return xsimd::select((a == zero) | (b == zero), zero, a * b);
#endif
}

// GCC 12 warns that the unmasked forms of some AVX-512 intrinsics read an
// uninitialised value. A full mask compiles to the same instruction.
#if defined(__AVX512F__)
#define TAPEFLOW_X86_ALL(name, ...) _mm512_maskz_##name(-1, __VA_ARGS__)
#else
#define TAPEFLOW_X86_ALL(name, ...) TAPEFLOW_X86(name)(__VA_ARGS__)
#endif

// On NEON, xsimd 8 only estimates the quotient and the root of floats.
template <class T>
Batch<T> Divide(Batch<T> a, Batch<T> b) {
  return a.data / b.data;
}

template <class T>
Batch<T> Sqrt(Batch<T> x) {
#if defined(TAPEFLOW_X86)
  if constexpr (kIsSingle<T>) {
    return TAPEFLOW_X86_ALL(sqrt_ps, x);
  } else {
    return TAPEFLOW_X86_ALL(sqrt_pd, x);
  }
#else
  if constexpr (kIsSingle<T>) {
    return vsqrtq_f32(x);
  } else {
    return vsqrtq_f64(x);
  }
#endif
}

// These two pass on a NaN in x. With xsimd::max, which operand's NaN survives
// depends on the version.
template <class T>
Batch<T> AtLeast(Batch<T> x, Batch<T> bound) {
#if defined(TAPEFLOW_X86)
  if constexpr (kIsSingle<T>) {
    return TAPEFLOW_X86_ALL(max_ps, bound, x);
  } else {
    return TAPEFLOW_X86_ALL(max_pd, bound, x);
  }
#else
  return xsimd::max(bound, x);
#endif
}

template <class T>
Batch<T> AtMost(Batch<T> x, Batch<T> bound) {
#if defined(TAPEFLOW_X86)
  if constexpr (kIsSingle<T>) {
    return TAPEFLOW_X86_ALL(min_ps, bound, x);
  } else {
    return TAPEFLOW_X86_ALL(min_pd, bound, x);
  }
#else
  return xsimd::min(bound, x);
#endif
}

// The 64-bit products of the low halves of the lanes.
inline Bits64 MultiplyLowHalves(Bits64 a, Bits64 b) {
#if defined(TAPEFLOW_X86)
  using Register = Batch<uint64_t>::register_type;
  return reinterpret_cast<Bits64>(TAPEFLOW_X86_ALL(
      mul_epu32, reinterpret_cast<Register>(a), reinterpret_cast<Register>(b)));
#else
  return vmull_u32(vmovn_u64(a), vmovn_u64(b));
#endif
}

// Lane i of the result is lane kSource(i) of a followed by b.
template <auto kSource, class T, size_t... kLane>
Batch<T> Shuffle(Batch<T> a, Batch<T> b, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(a.data, b.data, kSource(kLane)...);
}

// Whether LookUp is one instruction.
constexpr bool HasLookUp() {
#if defined(__AVX512F__)
  return true;
#else
  return false;
#endif
}

// The entry that the low four bits of each lane choose.
inline Batch<double> LookUp(const double (&table)[16], Bits64 indices) {
#if defined(__AVX512F__)
  return _mm512_permutex2var_pd(_mm512_loadu_pd(table),
                                reinterpret_cast<__m512i>(indices),
                                _mm512_loadu_pd(table + 8));
#else
  Batch<double>::register_type entries = {};
  for (int i = 0; i < kLanes<double>; ++i) entries[i] = table[indices[i] & 15];
  return entries;
#endif
}

// x 2ⁿ, rounded once, for x near 1 and a whole n up to twice the range of
// exponents. If HasLookUp, a fraction in n is rounded down.
template <class T>
Batch<T> ScaleByPowerOfTwo(Batch<T> x, Batch<T> n) {
#if defined(__AVX512F__)
  if constexpr (kIsSingle<T>) {
    return TAPEFLOW_X86_ALL(scalef_ps, x, n);
  } else {
    return TAPEFLOW_X86_ALL(scalef_pd, x, n);
  }
#else
  // The sum leaves n plus twice the exponent's bias in the low bits. Each half
  // of that is the exponent field of a normal number.
  constexpr int kShift = kIsSingle<T> ? 23 : 52;
  constexpr T kOffset = kIsSingle<T> ? 0x1p23 + 254 : 0x1p52 + 2046;
  const Bits<T> both = ToBits(n + Batch<T>(kOffset));
  const Bits<T> half = both >> 1;
  return x * FromBits<T>(half << kShift) * FromBits<T>((both - half) << kShift);
#endif
}

// LoadFirst and StoreFirst touch only the first `count` lanes, at least one,
// and the other lanes load as zero. LoadBools and StoreBools do the same for a
// mask kept as bytes of 0 or 1.
#if defined(__AVX512F__)

inline __mmask16 FirstLanes(int count) { return (1U << count) - 1; }

// A masked store is not forwarded to a load, so half a vector, which is a
// common size for a small tensor, moves without a mask.
template <class T>
Batch<T> LoadFirst(const T* from, int count) {
  if (count == kLanes<T> / 2) {
    const __m256 half = _mm256_loadu_ps(reinterpret_cast<const float*>(from));
    return reinterpret_cast<typename Batch<T>::register_type>(
        _mm512_insertf32x8(_mm512_setzero_ps(), half, 0));
  }
  if constexpr (kIsSingle<T>) {
    return _mm512_maskz_loadu_ps(FirstLanes(count), from);
  } else {
    return _mm512_maskz_loadu_pd(FirstLanes(count), from);
  }
}

template <class T>
void StoreFirst(Batch<T> x, T* to, int count) {
  if (count == kLanes<T> / 2) {
    const auto all = reinterpret_cast<__m512>(x.data);
    _mm256_storeu_ps(reinterpret_cast<float*>(to),
                     __builtin_shufflevector(all, all, 0, 1, 2, 3, 4, 5, 6, 7));
  } else if constexpr (kIsSingle<T>) {
    _mm512_mask_storeu_ps(to, FirstLanes(count), x);
  } else {
    _mm512_mask_storeu_pd(to, FirstLanes(count), x);
  }
}

template <class T>
BatchMask<T> LoadBools(const uint8_t* from, int count) {
  const __m128i bytes = _mm_maskz_loadu_epi8(FirstLanes(count), from);
  return static_cast<typename BatchMask<T>::register_type>(
      _mm_test_epi8_mask(bytes, bytes));
}

template <class T>
void StoreBools(BatchMask<T> mask, uint8_t* to, int count) {
  _mm_mask_storeu_epi8(to, FirstLanes(count),
                       _mm_maskz_set1_epi8(mask.data, 1));
}

#else

#if defined(__AVX2__)

template <class T>
__m256i FirstLanes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(kIsSingle<T> ? count : 2 * count),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

template <class T>
Batch<T> LoadFirst(const T* from, int count) {
  if constexpr (kIsSingle<T>) {
    return _mm256_maskload_ps(from, FirstLanes<T>(count));
  } else {
    return _mm256_maskload_pd(from, FirstLanes<T>(count));
  }
}

template <class T>
void StoreFirst(Batch<T> x, T* to, int count) {
  if constexpr (kIsSingle<T>) {
    _mm256_maskstore_ps(to, FirstLanes<T>(count), x);
  } else {
    _mm256_maskstore_pd(to, FirstLanes<T>(count), x);
  }
}

#else

template <class T>
[[gnu::noinline]] Batch<T> LoadFirst(const T* from, int count) {
  typename Batch<T>::register_type lanes = {from[0]};
  for (int i = 1; i < kLanes<T>; ++i) {
    if (i < count) lanes[i] = from[i];
  }
  return lanes;
}

template <class T>
[[gnu::noinline]] void StoreFirst(Batch<T> x, T* to, int count) {
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < count) to[i] = x.data[i];
  }
}

#endif

template <class T>
BatchMask<T> LoadBools(const uint8_t* from, int count) {
  uint64_t bytes = 0;
  if (count == kLanes<T>) {
    std::memcpy(&bytes, from, kLanes<T>);
  } else {
    for (int i = count - 1; i >= 0; --i) bytes = bytes << 8 | from[i];
  }
  Bits<T> lanes = {};
#if defined(__AVX2__)
  const __m128i packed = _mm_cvtsi64_si128(static_cast<int64_t>(bytes));
  lanes =
      reinterpret_cast<Bits<T>>(kIsSingle<T> ? _mm256_cvtepu8_epi32(packed)
                                             : _mm256_cvtepu8_epi64(packed));
#else
  for (int i = 0; i < kLanes<T>; ++i) lanes[i] = bytes >> (8 * i) & 1;
#endif
  return reinterpret_cast<typename BatchMask<T>::register_type>(-lanes);
}

template <class T>
void StoreBools(BatchMask<T> mask, uint8_t* to, int count) {
  uint64_t bytes = 0;
#if defined(TAPEFLOW_X86)
  uint64_t bits = 0;
  if constexpr (kIsSingle<T>) {
    bits = TAPEFLOW_X86(movemask_ps)(mask);
  } else {
    bits = TAPEFLOW_X86(movemask_pd)(mask);
  }
  // Byte i keeps bit i of its copy, and the sum carries that to its top bit.
  constexpr uint64_t kOnes = 0x0101010101010101;
  bytes = ((bits * kOnes & 0x8040201008040201) + 0x7f * kOnes) >> 7 & kOnes;
#else
  for (int i = 0; i < kLanes<T>; ++i) {
    bytes |= uint64_t{mask.data[i] & 1} << (8 * i);
  }
#endif
  if (count == kLanes<T>) {
    std::memcpy(to, &bytes, kLanes<T>);
  } else {
    for (int i = 0; i < count; ++i, bytes >>= 8) to[i] = bytes;
  }
}

#endif

static_assert(std::endian::native == std::endian::little);

}  // namespace native

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#undef TAPEFLOW_X86_ALL
#undef TAPEFLOW_X86

#endif  // TAPEFLOW_RECORDS_VECTORS
#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NATIVE_H_
