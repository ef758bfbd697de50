// Ops that rearrange elements. All but Concat give views, which copy nothing
// unless a reshape needs to. A negative axis counts from the end.

#ifndef TAPEFLOW_OPS_SHAPE_H_
#define TAPEFLOW_OPS_SHAPE_H_

#include <cstdint>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {

// The same elements in row-major order. One size may be -1, for "the rest".
Tensor Reshape(const Tensor& x, absl::Span<const int64_t> shape);

// Reverses the axes.
Tensor Transpose(const Tensor& x);
// Axis i of the result is axis `permutation[i]` of `x`.
Tensor Transpose(const Tensor& x, absl::Span<const int64_t> permutation);
// Moves axis `from` to position `to`, and keeps the others in order.
Tensor MoveAxis(const Tensor& x, int64_t from, int64_t to);

// Repeats `x` along new leading axes and along axes of size 1.
Tensor BroadcastTo(const Tensor& x, absl::Span<const int64_t> shape);

// NumPy's x[start:stop:step] along `axis`: negative bounds count from the end,
// and bounds past an end are clipped.
Tensor Slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop,
             int64_t step = 1);

// Joins tensors that agree in dtype and in every other axis.
Tensor Concat(absl::Span<const Tensor> tensors, int64_t axis = 0);

namespace internal {

// The axes of these ops count from the front.

struct ShapeAttributes {
  absl::Span<const int64_t> shape;
};
extern const Schema<ShapeAttributes> kReshape, kBroadcastTo;

struct TransposeAttributes {
  absl::Span<const int64_t> permutation;
};
extern const Schema<TransposeAttributes> kTranspose;

// Elements start, start + step, ... of `axis`.
struct StridedPlaces {
  int64_t axis;
  int64_t start;
  int64_t step;
};
// Takes `count` of them.
struct SliceAttributes {
  StridedPlaces places;
  int64_t count;
};
extern const Schema<SliceAttributes> kSlice;
// Its transpose: zeros, `size` along the axis, with the input at those places.
struct UnsliceAttributes {
  StridedPlaces places;
  int64_t size;
};
extern const Schema<UnsliceAttributes> kUnslice;

struct ConcatAttributes {
  int64_t axis;
};
extern const Schema<ConcatAttributes> kConcat;

// Cuts `axis` into consecutive parts of `sizes`, an output for each. It is one
// op so that its gradient is one Concat: that of each slice would be as large
// as the whole.
struct SplitAttributes {
  int64_t axis;
  absl::Span<const int64_t> sizes;
};
extern const Schema<SplitAttributes> kSplit;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_SHAPE_H_
