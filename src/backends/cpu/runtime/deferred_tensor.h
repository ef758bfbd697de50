// A tensor that is another, or zeros, but for a few writes. They are made when
// its elements are first needed. By then the other tensor has often lost its
// last user, or is just being replaced in its variable, and the writes go
// straight into its memory. Otherwise it is copied first, so no tensor that
// anything can still see ever changes.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_DEFERRED_TENSOR_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_DEFERRED_TENSOR_H_

#include "src/backends/cpu/runtime/indexed_rows.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal::cpu {

// `base` must fill its buffer. If it is undefined it stands for zeros, and the
// writes must then be as HostHandle::sparse_rows describes. The memory for a
// copy is set aside now, untouched, so that reading the result cannot fail.
Tensor Defer(const char* who, const TensorType& type, Tensor base,
             RowWrites writes);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_DEFERRED_TENSOR_H_
