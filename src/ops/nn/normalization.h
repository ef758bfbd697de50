// The op behind LayerNorm and RmsNorm, and its gradient.

#ifndef TAPEFLOW_SRC_OPS_NN_NORMALIZATION_H_
#define TAPEFLOW_SRC_OPS_NN_NORMALIZATION_H_

#include "src/core/schema.h"

namespace tapeflow::internal {

// NormalizeRows(x, scale, offset). The scale and the offset are vectors along
// the last axis of x, or of rank 0.
struct NormalizeAttributes {
  double epsilon;
  bool centers;  // Whether each row's mean is taken away first.
};
extern const Schema<NormalizeAttributes> kNormalizeRows;

// The same from other ops, for where there is no kernel.
Tensor ComposeNormalizeRows(const OpCall& call);

// NormalizeRowsGradient(x, scale, g) gives the gradients of x and of a vector
// scale and offset. It is a composite.
extern const Schema<NormalizeAttributes> kNormalizeRowsGradient;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_NN_NORMALIZATION_H_
