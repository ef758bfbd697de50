// The one entry point of an instruction set's object.

#include "src/backends/cpu/simd/kernel_table.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

void FillGemmKernels(GemmKernels& kernels);
void FillVectorKernels(VectorKernels& kernels);

const AttentionKernels& GetAttentionKernels();
const ConvolutionKernels& GetConvolutionKernels();
const FftKernels& GetFftKernels();
const LinalgKernels& GetLinalgKernels();
const NormalizationKernels& GetNormalizationKernels();
const PoolingKernels& GetPoolingKernels();

void FillKernelTable(KernelTable& table) {
  table.attention = &GetAttentionKernels();
  table.convolution = &GetConvolutionKernels();
  table.fft = &GetFftKernels();
  table.linalg = &GetLinalgKernels();
  table.normalization = &GetNormalizationKernels();
  table.pooling = &GetPoolingKernels();
  FillGemmKernels(table.gemm);
  FillVectorKernels(table.vector);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
