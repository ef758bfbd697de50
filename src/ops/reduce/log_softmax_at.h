// One entry of each row's log-softmax, which is the cross-entropy of a label
// but for its sign. Neither it nor its gradient stores more than the logits.

#ifndef TAPEFLOW_SRC_OPS_REDUCE_LOG_SOFTMAX_AT_H_
#define TAPEFLOW_SRC_OPS_REDUCE_LOG_SOFTMAX_AT_H_

#include "src/core/op.h"

namespace tapeflow::internal {

// LogSoftmaxAt(x, places) takes an int64 place on the last axis for each row.
extern const OpDef kLogSoftmaxAt;

// The same from other ops.
Tensor ComposeLogSoftmaxAt(const Tensor& x, const Tensor& places);

// LogSoftmaxAtGradient(x, places, g) is g (one-hot - softmax x). It is a
// composite, and its kernel may write over x.
extern const OpDef kLogSoftmaxAtGradient;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_REDUCE_LOG_SOFTMAX_AT_H_
