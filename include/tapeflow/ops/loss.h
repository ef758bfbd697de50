// Losses. Each gives one value for each example; take their Mean or Sum.

#ifndef TAPEFLOW_OPS_LOSS_H_
#define TAPEFLOW_OPS_LOSS_H_

#include "tapeflow/core/tensor.h"

namespace tapeflow {

// -Σ p log softmax(logits) over the last axis. `targets` holds either integer
// labels, in the shape of `logits` without that axis, or the weights p, in the
// shape and dtype of `logits`. A weight of 0 adds nothing, even against -∞.
Tensor SoftmaxCrossEntropy(const Tensor& logits, const Tensor& targets);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_LOSS_H_
