// What the CPU does for tensors in this process's own memory, which is where
// every tensor is until it is placed. Defined with the kernels.

#ifndef TAPEFLOW_SRC_CORE_HOST_H_
#define TAPEFLOW_SRC_CORE_HOST_H_

#include "src/core/op.h"
#include "src/core/origin.h"
#include "src/core/profile.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

// Checks and runs an op.
void RunKernel(const OpCall& call);

// Both copy dense row-major elements. `who` is named if memory runs out.
Tensor FromMemory(const char* who, const TensorType& type, const void* source);
void ToMemory(const Tensor& tensor, void* destination);

// The same values in storage of their own size, so that keeping them does not
// keep the rest of a larger tensor.
Tensor Compact(const Tensor& tensor);

// Defined with CheckNumerics.
void RunKernelChecked(const OpCall& call);

inline void ExecuteOnHost(const OpCall& call) {
  if (CheckingNumerics()) return RunKernelChecked(call);
  if (Profiling()) return RunProfiled(call, [&] { RunKernel(call); });
  RunKernel(call);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_HOST_H_
