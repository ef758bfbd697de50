// The loops of the elementwise ops beyond the basic ones.

#include "src/cpu/simd/elementwise_loops.h"
#include "src/cpu/simd/evaluate_activation.h"
#include "src/cpu/simd/evaluate_elementary.h"
#include "src/cpu/simd/evaluate_rounding.h"
#include "src/cpu/simd/evaluate_special.h"
#include "src/cpu/simd/vector_table.h"
#include "src/cpu/vector_kernels.h"
#include "tapeflow/base/elementwise.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

void FillMathKernels(VectorKernels& kernels) {
  FillLoops<Inlined::kYes>(formula::NetworkOps{}, kernels);
  FillLoops<Inlined::kNo>(
      formula::RoundingOps{} + formula::ElementaryOps{} + formula::SpecialOps{},
      kernels);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
