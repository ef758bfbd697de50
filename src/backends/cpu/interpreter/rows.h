// Reading and writing the rows that a step of a scan or a block works on.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROWS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROWS_H_

#include <cstdint>

#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

// `count` entries of the first axis of the host tensor `x` as a view. With
// `drop_axis` there is one, and the view has no such axis.
Tensor RowsOf(const Tensor& x, int64_t first, int64_t count,
              bool drop_axis = false);
// Copies `rows` into the dense `whole`, from entry `first` of its first axis
// on.
void StoreRows(const Tensor& rows, const Tensor& whole, int64_t first);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROWS_H_
