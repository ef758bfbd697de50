// Sharing a tensor's elements with other libraries. Strides count elements.

#ifndef TAPEFLOW_IO_HOST_MEMORY_H_
#define TAPEFLOW_IO_HOST_MEMORY_H_

#include <cstdint>
#include <memory>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

// A tensor on memory that tapeflow did not allocate, and never writes to.
// `keeper` may be null. It is dropped, and so its deleter called, when the last
// tensor that shares the memory has gone.
Tensor WrapHostMemory(const char* who, const TensorType& type, const void* data,
                      absl::Span<const int64_t> strides,
                      std::shared_ptr<const void> keeper);

// Elements that stay as they are for as long as `keeper` lives.
struct HostMemory {
  Tensor keeper;
  const void* data = nullptr;
  Dims strides;
};

// Throws unless `tensor` has values, of that dtype and at most that rank.
HostMemory ReadHostMemory(const char* who, const Tensor& tensor, DType dtype,
                          int64_t max_rank = kMaxRank);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_IO_HOST_MEMORY_H_
