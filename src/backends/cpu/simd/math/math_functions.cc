// The loops of the elementwise ops beyond the basic ones.

#include "src/backends/cpu/simd/math/elementwise_loops.h"
#include "src/backends/cpu/simd/math/evaluate_activation.h"
#include "src/backends/cpu/simd/math/evaluate_elementary.h"
#include "src/backends/cpu/simd/math/evaluate_rounding.h"
#include "src/backends/cpu/simd/math/evaluate_special.h"
#include "src/backends/cpu/simd/vector_kernels.h"
#include "src/backends/cpu/simd/vector_table.h"
#include "tapeflow/base/elementwise.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

void FillMathKernels(VectorKernels& kernels) {
  FillLoops<Inlined::kYes>(formula::NetworkOps{}, kernels);
  FillLoops<Inlined::kNo>(
      formula::RoundingOps{} + formula::ElementaryOps{} + formula::SpecialOps{},
      kernels);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
