// Logits to probabilities. A logit of -∞ has weight zero, and a row of nothing
// else has softmax 0, log-softmax -∞ and gradient 0.

#ifndef TAPEFLOW_OPS_SOFTMAX_H_
#define TAPEFLOW_OPS_SOFTMAX_H_

#include <cstdint>

#include "tapeflow/core/tensor.h"

namespace tapeflow {

// eˣ / Σ eˣ along `axis`, without overflow.
Tensor Softmax(const Tensor& logits, int64_t axis = -1);
// Its logarithm, which stays finite where Softmax underflows to 0.
Tensor LogSoftmax(const Tensor& logits, int64_t axis = -1);

namespace internal {

// These work along the last axis.
extern const OpDef kSoftmax, kLogSoftmax, kLogSumExp;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_SOFTMAX_H_
