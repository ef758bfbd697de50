// Exchanging tensors with NumPy, PyTorch, JAX and others by DLPack. Values are
// shared, and no derivative.

#ifndef TAPEFLOW_IO_DLPACK_H_
#define TAPEFLOW_IO_DLPACK_H_

#include "tapeflow/core/tensor.h"

// Defined by <dlpack/dlpack.h>, which you may include but need not.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace tapeflow {

// A tensor on the memory of `managed`, with any strides and byte offset. It is
// copied only if it is misaligned, or holds bools other than 0 and 1. tapeflow
// never writes to the memory; leave it unchanged until the deleter is called.
//
// The call takes `managed` over even if it throws. The deleter is called once,
// by the thread that drops the last tensor on the memory.
//
// Throws unless the memory is the CPU's, the dtype is one of DType, and the
// major version is at most 1.
Tensor FromDLPack(DLManagedTensor* managed);
Tensor FromDLPack(DLManagedTensorVersioned* managed);

// The present values of `tensor`, for reading only. They stay valid and
// unchanged until the receiver calls the deleter, once, from any thread. Only
// a view with a negative stride is copied, because PyTorch cannot take one.
// Throws if `tensor` is being traced or batched, and so has no values.
[[nodiscard]] DLManagedTensor* ToDLPack(const Tensor& tensor);

// The same as the struct of DLPack 1.0, which is flagged as read-only.
[[nodiscard]] DLManagedTensorVersioned* ToDLPackVersioned(const Tensor& tensor);

}  // namespace tapeflow

#endif  // TAPEFLOW_IO_DLPACK_H_
