// How an op takes float16 and bfloat16, which no kernel computes in.

#ifndef TAPEFLOW_SRC_OPS_MATH_NARROW_H_
#define TAPEFLOW_SRC_OPS_MATH_NARROW_H_

#include "src/core/op.h"

namespace tapeflow::internal {

// Applies the op to its inputs in float32, and rounds its results back.
void ExpandNarrow(const OpCall& call);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_MATH_NARROW_H_
