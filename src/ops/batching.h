// How an op runs on many examples at once. The batch axis is always the first.

#ifndef TAPEFLOW_SRC_OPS_BATCHING_H_
#define TAPEFLOW_SRC_OPS_BATCHING_H_

#include <cstdint>

#include "absl/types/span.h"
#include "src/core/op.h"

namespace tapeflow::internal {

struct BatchedCall {
  // Its inputs have the types of one example, and have passed the shape rule.
  // Its outputs are to be given the batch axis.
  const OpCall& call;
  // What to compute with. Those marked in `batched` have the batch axis.
  Inputs values;
  absl::Span<const bool> batched;
  int64_t size;

  // Input i with the batch axis, repeated along it if need be.
  Tensor Leading(size_t i) const;
  // Input i, ready to broadcast against examples of rank `rank`.
  Tensor Aligned(size_t i, int64_t rank) const;
  // Applies the op to Leading inputs.
  void ApplyToLeading(Attributes attributes) const;
};

// `size` followed by `dims`.
Dims Prepend(int64_t size, absl::Span<const int64_t> dims);

// The rules of whole families:
// Inputs broadcast against each other.
void BatchElementwise(const BatchedCall& batch);
// The op treats all leading axes as a batch already.
void BatchLeadingAxes(const BatchedCall& batch);
// The op works along its attribute `axis`, or along the list `axes`.
void BatchAlongAxes(const BatchedCall& batch);
// The op assigns to a variable, which cannot hold a value for each example.
void RefuseBatchedUpdate(const BatchedCall& batch);
// Any op, one example at a time.
void BatchByLoop(const BatchedCall& batch);

// `x` for each of `size` examples.
Tensor RepeatAlongBatch(const Tensor& x, int64_t size);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_BATCHING_H_
