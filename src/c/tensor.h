// Tensors, lists and types as C sees them.

#ifndef TAPEFLOW_SRC_C_TENSOR_H_
#define TAPEFLOW_SRC_C_TENSOR_H_

#include <deque>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "src/c/status.h"
#include "tapeflow/core/tensor.h"

// A handle needs no context, because a tensor keeps its own device alive.
struct tapeflow_tensor {
  tapeflow::Tensor value;
};

struct tapeflow_list {
  struct Entry {
    std::string name;
    tapeflow_tensor tensor;  // Undefined where C appended NULL.
  };

  tapeflow_list() = default;
  explicit tapeflow_list(absl::Span<const tapeflow::Tensor> tensors);

  std::vector<tapeflow::Tensor> tensors() const;

  // A deque, so that the pointers that C was given stay valid as it grows.
  std::deque<Entry> entries;
};

namespace tapeflow::internal::c {

using Tensors = std::vector<Tensor>;

// Each of these throws in the name of `who`, or of `args`, if its input is null
// or out of range.
Tensors TensorsFromC(const Arguments& args,
                     const tapeflow_tensor* const* handles, size_t count,
                     const char* name);
DType DTypeFromC(const char* who, tapeflow_dtype dtype);
TensorType TypeFromC(const char* who, const tapeflow_type& type);

tapeflow_type TypeToC(const TensorType& type);

// Copies `types` to the caller's array `room`, whose capacity is `*count`. It
// sets `*count` to their number, even when it throws because they do not fit.
void GiveTypes(const Arguments& args, absl::Span<const tapeflow_type> types,
               tapeflow_type* room, size_t* count);

}  // namespace tapeflow::internal::c

#endif  // TAPEFLOW_SRC_C_TENSOR_H_
