// Loads that turn float16 and bfloat16 into float32, which is exact. Products
// read every operand through these, so that one loop serves every dtype.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_WIDEN_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_WIDEN_H_

#include <cstdint>
#include <type_traits>

#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/narrow.h"
#include "src/core/narrow_float.h"
#include "tapeflow/core/dtype.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

// The type in which elements that are stored as S are multiplied.
template <class S>
using Wide = std::conditional_t<NarrowElement<S>, float, S>;

template <class S>
[[gnu::always_inline]] inline Wide<S> WideElement(S x) {
  if constexpr (NarrowElement<S>) {
    return Widened(x);
  } else {
    return x;
  }
}

// With `Once`, it is a load that the compiler cannot repeat.
template <bool Once = false, class S>
[[gnu::always_inline]] inline Vector<Wide<S>> LoadWide(const S* from) {
  if constexpr (NarrowElement<S>) {
    return WidenedLanes<S>(NarrowVec::Load(&from->bits)).batch;
  } else if constexpr (Once) {
    return LoadOnce(from);
  } else {
    return Vector<S>::load_unaligned(from);
  }
}

// The first `count` elements and then zeros. It touches no memory beyond them.
template <class S>
[[gnu::always_inline]] inline Vector<Wide<S>> LoadFirstWide(const S* from,
                                                            int64_t count) {
  if constexpr (NarrowElement<S>) {
    return WidenedLanes<S>(
               NarrowVec::Load(&from->bits, static_cast<int>(count)))
        .batch;
  } else {
    return FirstLanes<S>(count).Load(from);
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_WIDEN_H_
