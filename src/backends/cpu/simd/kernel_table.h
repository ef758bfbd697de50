// The boundary between the CPU device and the loops in simd/, which are built
// once for each instruction set. The loops see plain memory, run on the calling
// thread and never throw; the device validates, allocates and splits the work.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_KERNEL_TABLE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_KERNEL_TABLE_H_

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/vector_kernels.h"

namespace tapeflow::internal::cpu {

struct AttentionKernels;
struct ConvolutionKernels;
struct FftKernels;
struct LinalgKernels;
struct NormalizationKernels;
struct PoolingKernels;

struct KernelTable {
  const char* isa = "";
  GemmKernels gemm;
  VectorKernels vector;
  const AttentionKernels* attention = nullptr;
  const ConvolutionKernels* convolution = nullptr;
  const FftKernels* fft = nullptr;
  const LinalgKernels* linalg = nullptr;
  const NormalizationKernels* normalization = nullptr;
  const PoolingKernels* pooling = nullptr;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_KERNEL_TABLE_H_
