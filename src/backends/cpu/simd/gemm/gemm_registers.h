// What the matrix product needs of a vector register beyond xsimd 8: partial
// loads and stores, transposition, and summing many registers at once.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_REGISTERS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_REGISTERS_H_

#include <cstdint>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "src/backends/cpu/simd/native.h"

// An array of vectors stays in registers only if every loop over it unrolls.
// With sanitizers that gains nothing, and takes minutes to compile.
#ifdef TAPEFLOW_SANITIZED
#define TAPEFLOW_UNROLL _Pragma("GCC unroll 1")
#else
#define TAPEFLOW_UNROLL _Pragma("GCC unroll 32")
#endif

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

template <class T>
using Vector = xsimd::batch<T>;

template <class T>
inline constexpr int kLanes = Vector<T>::size;

// Shuffles are cheapest within a group of 128 bits.
template <class T>
inline constexpr int kGroupLanes = 16 / sizeof(T);

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif

// A load that the compiler cannot repeat in each instruction that uses it.
template <class T>
[[gnu::always_inline]] inline Vector<T> LoadOnce(const T* from) {
  auto x = Vector<T>::load_unaligned(from).data;
#if defined(__x86_64__)
  asm("" : "+v"(x));
#endif
  return x;
}

// Loads and stores the first `count` lanes, and touches no memory beyond them.
// The other lanes load as zero.
template <class T>
class FirstLanes {
 public:
#if defined(__AVX512F__)
  explicit FirstLanes(int64_t count) : mask_((1U << count) - 1) {}

  Vector<float> Load(const float* from) const {
    return _mm512_maskz_loadu_ps(mask_, from);
  }
  Vector<double> Load(const double* from) const {
    return _mm512_maskz_loadu_pd(mask_, from);
  }
  void Store(Vector<float> x, float* to) const {
    _mm512_mask_storeu_ps(to, mask_, x);
  }
  void Store(Vector<double> x, double* to) const {
    _mm512_mask_storeu_pd(to, mask_, x);
  }

 private:
  uint16_t mask_;
#elif defined(__AVX2__)
  explicit FirstLanes(int64_t count)
      : mask_(_mm256_cmpgt_epi32(
            _mm256_set1_epi32(static_cast<int>(count * sizeof(T))),
            _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28))) {}

  Vector<float> Load(const float* from) const {
    return _mm256_maskload_ps(from, mask_);
  }
  Vector<double> Load(const double* from) const {
    return _mm256_maskload_pd(from, mask_);
  }
  void Store(Vector<float> x, float* to) const {
    _mm256_maskstore_ps(to, mask_, x);
  }
  void Store(Vector<double> x, double* to) const {
    _mm256_maskstore_pd(to, mask_, x);
  }

 private:
  __m256i mask_;
#else
  explicit FirstLanes(int64_t count) : count_(count) {}

  Vector<T> Load(const T* from) const {
    Vector<T> x(T{0});
    TAPEFLOW_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i < count_) x.data[i] = from[i];
    }
    return x;
  }
  void Store(Vector<T> x, T* to) const {
    TAPEFLOW_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i < count_) to[i] = x.data[i];
    }
  }

 private:
  int64_t count_;
#endif
};

// Lane i of the result is lane Source(i) of x and y laid end to end.
template <int (*Source)(int), class T, int... Lane>
[[gnu::always_inline]] inline Vector<T> Shuffle(
    Vector<T> x, Vector<T> y, std::integer_sequence<int, Lane...>) {
  const decltype(x.data) result =
      __builtin_shufflevector(x.data, y.data, Source(Lane)...);
  return result;
}

template <class T, int Half>
constexpr int ZipSource(int lane) {
  constexpr int kGroup = kGroupLanes<T>;
  const int within = lane % kGroup;
  return lane - within + Half * kGroup / 2 + within / 2 + lane % 2 * kLanes<T>;
}

// Within each group, interleaves half number `Half` of x with that of y.
template <int Half, class T>
[[gnu::always_inline]] inline Vector<T> Zip(Vector<T> x, Vector<T> y) {
  return Shuffle<ZipSource<T, Half>>(
      x, y, std::make_integer_sequence<int, kLanes<T>>());
}

template <class T, int Run, int Parity>
constexpr int AlternateSource(int lane) {
  return (lane & ~Run) + Parity * Run + ((lane & Run) != 0 ? kLanes<T> : 0);
}

// Takes the even or the odd runs of `Run` lanes, from x and from y in turn.
template <int Run, int Parity, class T>
[[gnu::always_inline]] inline Vector<T> Alternate(Vector<T> x, Vector<T> y) {
  return Shuffle<AlternateSource<T, Run, Parity>>(
      x, y, std::make_integer_sequence<int, kLanes<T>>());
}

// Transposes a square of registers. Zipping log2(g) times transposes each g x g
// block, and then blocks trade places across the diagonal, doubling in size.
template <class T, int Run = 1>
[[gnu::always_inline]] inline void TransposeSquare(Vector<T>* rows) {
  constexpr int kGroup = kGroupLanes<T>;
  if constexpr (Run < kLanes<T>) {
    Vector<T> next[kLanes<T>];
    TAPEFLOW_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if constexpr (Run < kGroup) {
        const Vector<T>* x = rows + (i - i % kGroup + i % kGroup / 2);
        const Vector<T>* y = x + kGroup / 2;
        next[i] = i % 2 == 0 ? Zip<0>(*x, *y) : Zip<1>(*x, *y);
      } else {
        next[i] = (i & Run) == 0 ? Alternate<Run, 0>(rows[i], rows[i | Run])
                                 : Alternate<Run, 1>(rows[i & ~Run], rows[i]);
      }
    }
    TAPEFLOW_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) rows[i] = next[i];
    TransposeSquare<T, 2 * Run>(rows);
  }
}

// Lane i of the result is the sum of the lanes of x[i], for i < Count, a
// multiple of the group size. It is TransposeSquare with an addition after each
// stage, and every register's lanes are added in the same order.
template <int Count, class T, int Width = kLanes<T>>
[[gnu::always_inline]] inline Vector<T> SumEach(const Vector<T>* x) {
  constexpr int kHalf = Width / 2;
  if constexpr (Width == 1) {
    return *x;
  } else if constexpr (Width <= kGroupLanes<T>) {
    const Vector<T> even = SumEach<Count, T, kHalf>(x);
    const Vector<T> odd = SumEach<Count, T, kHalf>(x + kGroupLanes<T> / Width);
    return Zip<0>(even, odd) + Zip<1>(even, odd);
  } else {
    const Vector<T> low = SumEach<Count, T, kHalf>(x);
    Vector<T> high = low;
    if constexpr (Count > kHalf)
      high = SumEach<Count - kHalf, T, kHalf>(x + kHalf);
    return Alternate<kHalf, 0>(low, high) + Alternate<kHalf, 1>(low, high);
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_REGISTERS_H_
