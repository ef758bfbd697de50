// A narrow weight is stored so to halve its memory and the time to read it. A
// float32 copy that was kept with a graph, or made ahead of a loop, would undo
// both.

#ifndef TAPEFLOW_SRC_GRAPH_WIDENING_H_
#define TAPEFLOW_SRC_GRAPH_WIDENING_H_

#include <cstdint>

#include "src/core/op.h"
#include "src/core/ragged.h"
#include "src/core/schema.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {

// Whether the op casts a large narrow tensor to the dtype that it is computed
// in. Such a cast is left for its readers to absorb.
inline bool WidensLargeTensor(const OpDef& op, const TensorType& input,
                              Attributes attributes) {
  constexpr int64_t kMinElements = 4096;
  return &op == &kCast && IsNarrow(input.dtype) &&
         FromList<CastAttributes>(attributes).dtype ==
             ComputedDTypeOf(input.dtype) &&
         !HasUnknownSize(input.shape) &&
         input.shape.num_elements() >= kMinElements;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_WIDENING_H_
