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

namespace internal {

// Gather(x, indices), where the two share their first `batch_axes` axes.
struct GatherAttributes {
  int64_t axis;
  int64_t batch_axes = 0;
};
extern const Schema<GatherAttributes> kGather;

// Its transpose: adds its input into zeros that have `size` along the axis.
struct ScatterAddAttributes {
  GatherAttributes axes;
  int64_t size;
};
extern const Schema<ScatterAddAttributes> kScatterAdd;

// Indices as int64 from 0 to size - 1. A bad one is an error in the name of
// `caller`, even when a graph is replayed.
struct NormalizeIndicesAttributes {
  int64_t size;
  const char* caller;
};
extern const Schema<NormalizeIndicesAttributes> kNormalizeIndices;

// For each row of indices and each place i of `size`: size + j if j is the last
// position in the row that names i, and i if none does.
struct ScatterSourcesAttributes {
  int64_t size;
};
extern const Schema<ScatterSourcesAttributes> kScatterSources;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_INDEXING_H_
