// The op behind LayerNorm and RmsNorm, and its gradient.

#ifndef TAPEFLOW_SRC_OPS_NN_NORMALIZATION_H_
#define TAPEFLOW_SRC_OPS_NN_NORMALIZATION_H_

#include "src/core/op.h"

namespace tapeflow::internal {

// NormalizeRows(x, scale, offset), with the attributes `epsilon` and `centers`.
// The scale and the offset are vectors along the last axis of x, or of rank 0.
extern const OpDef kNormalizeRows;

// The same from other ops, for where there is no kernel.
Tensor ComposeNormalizeRows(const OpCall& call);

// NormalizeRowsGradient(x, scale, g) has the same attributes, and gives the
// gradients of x and of a vector scale and offset. It is a composite.
extern const OpDef kNormalizeRowsGradient;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_NN_NORMALIZATION_H_
