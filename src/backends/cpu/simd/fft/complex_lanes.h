// Vectors of complex numbers, whose parts are apart in registers and in turn in
// memory.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_FFT_COMPLEX_LANES_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_FFT_COMPLEX_LANES_H_

#include <cstddef>

#include "src/backends/cpu/simd/transpose.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/fft/complex.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

template <class T>
using ComplexLanes = fft::ComplexOf<Vec<T>>;

// The compiler folds this negation into the instruction, unlike that of a Vec.
template <class T>
Vec<T> MulSub(const Vec<T>& a, const Vec<T>& b, const Vec<T>& c) {
  return native::MulAdd(a.batch, b.batch, native::Batch<T>(-c.batch.data));
}

template <size_t kPart>
constexpr size_t EveryOtherLane(size_t lane) {
  return 2 * lane + kPart;
}

template <size_t kLanes>
constexpr size_t OppositeLane(size_t lane) {
  return kLanes - 1 - lane;
}

template <class T>
ComplexLanes<T> ReverseLanes(const ComplexLanes<T>& z) {
  using V = Vec<T>;
  return {V::template Shuffle<OppositeLane<V::kLanes>>(z.re, z.re),
          V::template Shuffle<OppositeLane<V::kLanes>>(z.im, z.im)};
}

// These two touch `count` complex numbers, from 1 to the number of lanes. The
// other lanes load as zero.
template <class T>
ComplexLanes<T> LoadComplex(const T* from, int count = Vec<T>::kLanes) {
  using V = Vec<T>;
  constexpr int kLanes = V::kLanes;
  V low;
  V high = 0.0;
  if (count == kLanes) [[likely]] {
    low = V::Load(from);
    high = V::Load(from + kLanes);
  } else if (2 * count > kLanes) {
    low = V::Load(from);
    high = V::Load(from + kLanes, 2 * count - kLanes);
  } else {
    low = V::Load(from, 2 * count);
  }
  return {V::template Shuffle<EveryOtherLane<0>>(low, high),
          V::template Shuffle<EveryOtherLane<1>>(low, high)};
}

template <class T>
void StoreComplex(const ComplexLanes<T>& z, T* to, int count = Vec<T>::kLanes) {
  using V = Vec<T>;
  constexpr int kLanes = V::kLanes;
  const V low = V::template Shuffle<Interleaved<kLanes, 0>>(z.re, z.im);
  const V high =
      V::template Shuffle<Interleaved<kLanes, kLanes / 2>>(z.re, z.im);
  if (count == kLanes) [[likely]] {
    low.Store(to);
    high.Store(to + kLanes);
  } else if (2 * count > kLanes) {
    low.Store(to);
    high.Store(to + kLanes, 2 * count - kLanes);
  } else {
    low.Store(to, 2 * count);
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_FFT_COMPLEX_LANES_H_
