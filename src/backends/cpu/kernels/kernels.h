// The CPU's kernel for each op. A kernel runs the shape rule, allocates, and
// hands plain memory to the loops.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_KERNELS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "src/core/op.h"

namespace tapeflow::internal::cpu {

// Up to this many elements, a pass that is bound by memory stays on one thread.
inline constexpr int64_t kGrain = int64_t{1} << 15;

constexpr int IndexOf(DType dtype) { return static_cast<int>(dtype); }

using Kernel = void (*)(const OpCall&);

class KernelRegistry {
 public:
  KernelRegistry();

  void Add(std::string_view op, Kernel kernel);
  // Null if the CPU has none.
  Kernel Find(const OpDef& op) const {
    return static_cast<size_t>(op.index) < kernels_.size() ? kernels_[op.index]
                                                           : nullptr;
  }

 private:
  std::vector<Kernel> kernels_;
};

// Those of the built-in ops.
const KernelRegistry& BuiltInKernels();

void AddAttentionKernels(KernelRegistry& kernels);
void AddCofactorKernels(KernelRegistry& kernels);
void AddConvolutionKernels(KernelRegistry& kernels);
void AddCumulativeKernels(KernelRegistry& kernels);
void AddElementwiseKernels(KernelRegistry& kernels);
void AddIndexingKernels(KernelRegistry& kernels);
void AddMatMulKernels(KernelRegistry& kernels);
void AddMatrixExpKernels(KernelRegistry& kernels);
void AddNormalizationKernels(KernelRegistry& kernels);
void AddOptimizerKernels(KernelRegistry& kernels);
void AddOrthogonalKernels(KernelRegistry& kernels);
void AddPoolingKernels(KernelRegistry& kernels);
void AddRandomKernels(KernelRegistry& kernels);
void AddReductionKernels(KernelRegistry& kernels);
void AddRequireKernels(KernelRegistry& kernels);
void AddShapeKernels(KernelRegistry& kernels);
void AddSoftmaxKernels(KernelRegistry& kernels);
void AddSortKernels(KernelRegistry& kernels);
void AddStatisticsKernels(KernelRegistry& kernels);
void AddSolveKernels(KernelRegistry& kernels);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_KERNELS_H_
