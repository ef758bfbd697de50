#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_HOST_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_HOST_H_

#include "src/core/op.h"

namespace tapeflow::internal::cpu {

// Checks and runs an op on host tensors: by its kernel if it has one, and
// otherwise by its own `run` or its expansion.
void RunKernel(const OpCall& call);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_HOST_H_
