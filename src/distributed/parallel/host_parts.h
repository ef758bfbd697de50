// Collectives work in host memory. These take tensors there and back.

#ifndef TAPEFLOW_SRC_DISTRIBUTED_PARALLEL_HOST_PARTS_H_
#define TAPEFLOW_SRC_DISTRIBUTED_PARALLEL_HOST_PARTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "src/core/op.h"

namespace tapeflow::internal {

// One rank's tensors as dense ones on the host. A parallel tensor gives a part
// for each component, and each of those meets its like on the other ranks.
std::vector<Tensor> HostParts(const char* who, Inputs tensors);

// The reverse: results made of `parts`, each placed as that of `like` is.
std::vector<Tensor> PlaceParts(absl::Span<const Tensor> parts, Inputs like);

// As in "float32[2], float32[]".
std::string TypesOfParts(absl::Span<const Tensor> parts);

// Sets `count` elements of `out` to the sum or mean of two or more `terms`,
// added in order. `out` overlaps none of them.
void AddInOrder(DType dtype, absl::Span<const char* const> terms, int64_t count,
                bool mean, char* out);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DISTRIBUTED_PARALLEL_HOST_PARTS_H_
