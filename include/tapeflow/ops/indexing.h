// Reading and writing elements by index. Indices are int32 or int64, from -n to
// n - 1 on an axis of size n; any other is an error. Repeated reads add their
// gradients. A write of a few rows takes over the memory of a tensor that is
// not used again, so Assign(v, Scatter(v, ...)) costs only what it touches.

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

// `size` places of `axis` from `start` on, which is an integer tensor of rank 0
// and counts from the end if negative. A window that does not fit is an error.
Tensor DynamicSlice(const Tensor& x, const Tensor& start, int64_t size,
                    int64_t axis = 0);
// A copy of `x` with `update` in such a window. The two have the same shape but
// for `axis`.
Tensor DynamicUpdateSlice(const Tensor& x, const Tensor& update,
                          const Tensor& start, int64_t axis = 0);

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

// AddAt(x, indices, updates) is x with the updates added, one after another,
// and SetAt has them written over it. The indices have one axis after those
// that they share with x.
extern const Schema<GatherAttributes> kAddAt, kSetAt;

// The `count` indices of a window that starts at the input, on an axis of
// `size`. One that does not fit is an error in the name of `caller`.
struct WindowIndicesAttributes {
  int64_t count;
  int64_t size;
  const char* caller;
};
extern const Schema<WindowIndicesAttributes> kWindowIndices;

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

// For each index, the last position in its row that names the same place.
extern const Schema<ScatterSourcesAttributes> kLastOccurrence;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_INDEXING_H_
