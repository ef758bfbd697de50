#ifndef TAPEFLOW_SRC_OPS_RANDOM_RANDOM_KEY_H_
#define TAPEFLOW_SRC_OPS_RANDOM_RANDOM_KEY_H_

#include "src/core/schema.h"
#include "tapeflow/ops/random.h"

namespace tapeflow::internal {

// The one effect behind every draw: it takes keys from a generator's state and
// moves the counter past them. Its output is int64[shape..., 2]. Vmap
// prepends the batch to the shape.
struct KeyAttributes {
  absl::Span<const int64_t> shape = {};
};
extern const Schema<KeyAttributes> kNextKey;

// Takes a generator's state for a loop or a branch to draw from, and puts it
// back.
Tensor BeginDraws(const Tensor& state);
void EndDraws(const Tensor& state, const Tensor& value);

// One key, from the default generator if `generator` is null.
Tensor NextKey(const Generator* generator);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_RANDOM_RANDOM_KEY_H_
