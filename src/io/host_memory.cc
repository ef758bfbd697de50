#include "tapeflow/io/host_memory.h"

#include <utility>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/fail.h"
#include "src/core/read.h"

namespace tapeflow::internal {

Tensor WrapHostMemory(const char* who, const TensorType& type, const void* data,
                      absl::Span<const int64_t> strides,
                      std::shared_ptr<const void> keeper) {
  if (strides.size() != type.shape.size())
    Fail(who, "got ", strides.size(), " strides for a ", type, " tensor");
  if (type.shape.num_elements() <= 0) return cpu::Allocate(who, type);
  if (data == nullptr) Fail(who, "got a null pointer for a ", type, " tensor");
  return cpu::ViewExternal(type, data, strides.data(), std::move(keeper));
}

HostMemory ReadHostMemory(const char* who, const Tensor& tensor, DType dtype,
                          int64_t max_rank) {
  const Tensor value = HostValue(tensor, who);
  if (value.dtype() != dtype)
    Fail(who, "asked for ", dtype, " but the tensor is ", value.dtype(),
         "; use Cast");
  if (value.rank() > max_rank)
    Fail(who, "needs a rank of at most ", max_rank, ", got shape ",
         value.shape());
  return {value, cpu::Host(value).data(), cpu::StridesOf(value)};
}

}  // namespace tapeflow::internal
