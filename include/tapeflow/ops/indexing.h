// Reading and writing elements by index. Indices are int32 or int64, from -n to
// n - 1 on an axis of size n; any other is an error. Repeated reads add their
// gradients.

#ifndef TAPEFLOW_OPS_INDEXING_H_
#define TAPEFLOW_OPS_INDEXING_H_

#include <cstdint>

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// NumPy's take: in the shape of `x`, that of `indices` replaces `axis`.
Tensor Gather(const Tensor& x, const Tensor& indices, int64_t axis = 0);

// The row of `table`, a matrix, for each index: the result has the shape of
// `indices` and then the table's width.
Tensor Embedding(const Tensor& table, const Tensor& indices);

// Each lane along `axis` is read at its own indices, such as those of ArgSort.
// `indices` has the rank of `x`, and the other axes broadcast.
Tensor TakeAlongAxis(const Tensor& x, const Tensor& indices, int64_t axis);

// A copy of `x` with `updates` added to what Gather(x, indices, axis) reads.
// They broadcast to its shape, and those for a repeated index all count.
Tensor ScatterAdd(const Tensor& x, const Tensor& indices,
                  const Operand& updates, int64_t axis = 0);
// The same, but overwriting. For a repeated index the last update in row-major
// order wins, and it alone gets gradient.
Tensor Scatter(const Tensor& x, const Tensor& indices, const Operand& updates,
               int64_t axis = 0);

// Adds a last axis of size `depth`, which is 1 at each index and 0 elsewhere.
// The indices are class labels, from 0 to depth - 1.
Tensor OneHot(const Tensor& indices, int64_t depth,
              DType dtype = DType::kFloat32);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_INDEXING_H_
