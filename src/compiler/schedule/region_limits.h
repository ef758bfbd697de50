// Which reductions and products a fused region can take in.

#ifndef TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_LIMITS_H_
#define TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_LIMITS_H_

#include <cstdint>
#include <optional>

#include "src/graph/graph.h"

namespace tapeflow::internal {

// Elements in a chunk: short enough for float32 to be summed in order.
inline constexpr int64_t kChunk = 4096;

// A reduction of the first or the last axes of a region's shape.
struct FusedAxes {
  bool leading;    // Otherwise trailing.
  int64_t length;  // The product of the trailing axes.
};
// Absent if a region cannot take in the reduction `node` of a tensor of
// `shape`.
std::optional<FusedAxes> FusedAxesOf(const Graph::Node& node,
                                     const Shape& shape);

// How many rows of a product a region computes at a time, or 0 if it should not
// take the product in.
int64_t FusedProductRows(const TensorType& product, const TensorType& b);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_LIMITS_H_
