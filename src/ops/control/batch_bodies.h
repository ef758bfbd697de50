// Vmap of the ops that hold bodies.

#ifndef TAPEFLOW_SRC_OPS_CONTROL_BATCH_BODIES_H_
#define TAPEFLOW_SRC_OPS_CONTROL_BATCH_BODIES_H_

#include <cstdint>

#include "absl/types/span.h"
#include "src/ops/batching.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {

// The batching rule of Cond, Scan, While and Checkpoint. An output that is the
// same for every example gets no batch axis.
void BatchBodies(const BatchedCall& batch);

// Vmap of `size` examples over those of x that are `batched`, which may be
// none. The outputs that `vary` get the batch axis, and no other may need it.
// Defined with Vmap.
Tensors MapSome(FlatBody f, int64_t size, Leaves x,
                absl::Span<const bool> batched, absl::Span<const bool> vary);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_CONTROL_BATCH_BODIES_H_
