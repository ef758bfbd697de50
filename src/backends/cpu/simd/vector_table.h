#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_VECTOR_TABLE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_VECTOR_TABLE_H_

#include "src/backends/cpu/simd/vector_kernels.h"
#include "tapeflow/core/dtype.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// Fills every entry with this instruction set's loops. It runs once, so it and
// its part are marked cold, which spares the compiler from optimising them.
void FillVectorKernels(VectorKernels& kernels);

// The part that is defined in math/elementwise.cc.
void FillElementwiseKernels(VectorKernels& kernels);

// The position of an element type in the table.
template <class T>
inline constexpr int kSlot = static_cast<int>(kDTypeOf<T>);

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_VECTOR_TABLE_H_
