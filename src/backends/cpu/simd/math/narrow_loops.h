// The only loops that take float16 and bfloat16: casts, and those that move
// elements. See OpDef::takes_narrow.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_NARROW_LOOPS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_NARROW_LOOPS_H_

#include <cstdint>

#include "src/backends/cpu/simd/math/map.h"
#include "src/backends/cpu/simd/narrow.h"
#include "src/backends/cpu/simd/transpose.h"
#include "src/backends/cpu/simd/vector_kernels.h"
#include "src/backends/cpu/simd/vector_table.h"
#include "src/core/narrow_float.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// A float that rounds to the same narrow number as `x` itself does.
template <class From>
float FloatToRound(From x) {
  if constexpr (std::is_same_v<From, int64_t>) {
    return static_cast<float>(RoundedToOdd(x));
  } else {
    return static_cast<float>(RoundedToOdd(static_cast<double>(x)));
  }
}

// Runs a cast to float32 and then one from it, on a piece of a row at a time.
[[gnu::noinline]] inline void CastThroughFloat(
    MapLoop to_float, int64_t in_size, MapLoop from_float, int64_t out_size,
    int64_t rows, int64_t columns, MapInput in, void* out) {
  constexpr int64_t kPiece = 512;
  float floats[kPiece];
  const MapInput middle = {floats, 0, 1};
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; c += kPiece) {
      const int64_t count = columns - c < kPiece ? columns - c : kPiece;
      const MapInput piece = {static_cast<const char*>(in.data) +
                                  (r * in.row_stride + c * in.step) * in_size,
                              0, in.step};
      to_float(1, count, &piece, floats);
      from_float(1, count, &middle,
                 static_cast<char*>(out) + (r * columns + c) * out_size);
    }
  }
}

template <class From, MapLoop kToFloat, class To, MapLoop kFromFloat>
void CastInTwoSteps(int64_t rows, int64_t columns, const MapInput* inputs,
                    void* out) {
  CastThroughFloat(kToFloat, sizeof(From), kFromFloat, sizeof(To), rows,
                   columns, inputs[0], out);
}

template <class Narrow>
inline constexpr MapLoop kWideningLoop = VectorMap<&WidenedLanes<Narrow>>::Loop;
template <class Narrow>
inline constexpr MapLoop kNarrowingLoop =
    VectorMap<&NarrowedLanes<Narrow>>::Loop;

template <class From, class Narrow>
inline constexpr MapLoop kRoundingLoop =
    CastInTwoSteps<From, ScalarMap<&FloatToRound<From>>::Loop, Narrow,
                   kNarrowingLoop<Narrow>>;

// It only moves bits, and so serves both dtypes.
inline NarrowVec SelectNarrow(Mask<float> condition, NarrowVec if_true,
                              NarrowVec if_false) {
  return NarrowVec::Packed(Select(condition,
                                  Vec<float>::FromBits(if_true.Extended()),
                                  Vec<float>::FromBits(if_false.Extended()))
                               .bits());
}

// FromFloat<T>::Loop is the cast of float32 to T.
template <class Narrow, template <class> class FromFloat, class... Others>
void FillNarrowLoops(VectorKernels& kernels) {
  constexpr int kAt = kSlot<Narrow>;
  constexpr MapLoop kWiden = kWideningLoop<Narrow>;
  auto& cast = kernels.cast;
  cast[kAt][kSlot<float>] = kWiden;
  ((cast[kAt][kSlot<Others>] =
        CastInTwoSteps<Narrow, kWiden, Others, FromFloat<Others>::Loop>),
   ...);
  cast[kAt][kSlot<Float16Element>] =
      CastInTwoSteps<Narrow, kWiden, uint16_t, kNarrowingLoop<Float16Element>>;
  cast[kAt][kSlot<BFloat16Element>] =
      CastInTwoSteps<Narrow, kWiden, uint16_t, kNarrowingLoop<BFloat16Element>>;

  cast[kSlot<float>][kAt] = kNarrowingLoop<Narrow>;
  cast[kSlot<bool>][kAt] = kRoundingLoop<uint8_t, Narrow>;
  cast[kSlot<uint8_t>][kAt] = kRoundingLoop<uint8_t, Narrow>;
  cast[kSlot<int32_t>][kAt] = kRoundingLoop<int32_t, Narrow>;
  cast[kSlot<int64_t>][kAt] = kRoundingLoop<int64_t, Narrow>;
  cast[kSlot<double>][kAt] = kRoundingLoop<double, Narrow>;

  kernels.where[kAt] = VectorMap<&SelectNarrow>::Loop;
  kernels.transpose[kAt] = Transpose<uint16_t>;
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_NARROW_LOOPS_H_
