// What a step of a loop or a block of rows works on: its lists of tensors, and
// the rows that it reads and writes.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROWS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROWS_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

// Lists that stay off the heap for all but the widest bodies.
using BodyTensors = absl::InlinedVector<Tensor, 48>;
using BodyInputs = absl::InlinedVector<const Tensor*, 48>;

// `count` entries of the first axis of the host tensor `x` as a view. With
// `drop_axis` there is one, and the view has no such axis.
Tensor RowsOf(const Tensor& x, int64_t first, int64_t count,
              bool drop_axis = false);
// Copies `rows` into the dense `whole`, from entry `first` of its first axis
// on.
void StoreRows(const Tensor& rows, const Tensor& whole, int64_t first);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROWS_H_
