#include "src/cpu/gemm_kernels.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

void FillGemmKernels(GemmKernels& kernels) { kernels = {}; }

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
