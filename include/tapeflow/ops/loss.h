// Losses. Each gives one value for each example; take their Mean or Sum.

#ifndef TAPEFLOW_OPS_LOSS_H_
#define TAPEFLOW_OPS_LOSS_H_

#include <cstdint>
#include <optional>

#include "tapeflow/core/tensor.h"

namespace tapeflow {

// For SoftmaxCrossEntropy of integer labels.
struct CrossEntropyOptions {
  // An example with this label, such as padding, has loss and gradient 0.
  std::optional<int64_t> ignore_label = std::nullopt;
};

// -Σ p log softmax(logits) over the last axis, of n classes. `targets` holds
// either integer labels from 0 to n - 1, in the shape of `logits` without that
// axis, or the weights p, in the shape and dtype of `logits`. A weight of 0
// adds nothing, even against -∞.
Tensor SoftmaxCrossEntropy(const Tensor& logits, const Tensor& targets,
                           CrossEntropyOptions options = {});

// -t log σ(x) - (1 - t) log(1 - σ(x)) for each logit x and target t from 0 to
// 1, which broadcast. It is smooth at 0 and accurate in both tails.
Tensor SigmoidCrossEntropy(const Tensor& logits, const Tensor& targets);

// For each difference d: d² / 2 while |d| <= delta, and beyond that
// delta (|d| - delta / 2). The operands broadcast.
Tensor Huber(const Tensor& prediction, const Tensor& target, double delta = 1);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_LOSS_H_
