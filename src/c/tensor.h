// Tensors, lists and types as C sees them.

#ifndef TAPEFLOW_SRC_C_TENSOR_H_
#define TAPEFLOW_SRC_C_TENSOR_H_

#include <deque>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "src/c/status.h"
#include "tapeflow/core/tensor.h"

// It holds no context: a tensor keeps its own device alive.
struct tapeflow_tensor {
  tapeflow::Tensor value;
};

struct tapeflow_list {
  struct Entry {
    std::string name;
    tapeflow_tensor tensor;  // Undefined for a gap.
  };

  tapeflow_list() = default;
  explicit tapeflow_list(absl::Span<const tapeflow::Tensor> tensors);

  std::vector<tapeflow::Tensor> tensors() const;

  // A deque, so that what was lent stays where it is as the list grows.
  std::deque<Entry> entries;
};

namespace tapeflow::internal::c {

using Tensors = std::vector<Tensor>;

// Each of these throws in the name of `who`, or of `args`, if C gave nonsense.
Tensors TensorsFromC(const Arguments& args,
                     const tapeflow_tensor* const* handles, size_t count,
                     const char* name);
DType DTypeFromC(const char* who, tapeflow_dtype dtype);
// The rank must be known.
TensorType TypeFromC(const char* who, const tapeflow_type& type);

tapeflow_type TypeToC(const TensorType& type);

// Sets `*count` to the number of `types`, and throws if that is more than it
// was. Otherwise copies them to `room`.
void GiveTypes(const Arguments& args, absl::Span<const tapeflow_type> types,
               tapeflow_type* room, size_t* count);

}  // namespace tapeflow::internal::c

#endif  // TAPEFLOW_SRC_C_TENSOR_H_
