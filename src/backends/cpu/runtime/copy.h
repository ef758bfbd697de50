#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_COPY_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_COPY_H_

#include <cstdint>

#include "tapeflow/core/tensor.h"

namespace tapeflow::internal::cpu {

// Copies a host tensor to memory laid out by `strides`; null means dense.
void CopyElements(const Tensor& source, void* destination,
                  const int64_t* strides);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_COPY_H_
