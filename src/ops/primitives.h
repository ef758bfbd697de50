// Ops and compositions that gradient functions need and users do not. Axes
// count from the front.

#ifndef TAPEFLOW_SRC_OPS_PRIMITIVES_H_
#define TAPEFLOW_SRC_OPS_PRIMITIVES_H_

#include <cstdint>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow::internal {

// A view that repeats one number, and so takes no memory.
Tensor Filled(const TensorType& type, int value);
// The same in the type of `x`, which may be ragged.
Tensor FilledLike(const Tensor& x, int value);

// Elements start, start + step, ... of `axis`, `count` in all.
Tensor SliceCount(const Tensor& x, int64_t axis, int64_t start, int64_t step,
                  int64_t count);
// Its transpose: zeros, `size` along `axis`, with `x` at those places.
Tensor Unslice(const Tensor& x, int64_t axis, int64_t start, int64_t step,
               int64_t size);

// Gives each place of `axis` the element before it, or with `reverse` the one
// after it. The place that has none gets `fill`.
Tensor Shift(const Tensor& x, int64_t axis, bool reverse, int fill);

// The transpose of BroadcastTo.
Tensor SumTo(Tensor x, const Shape& shape);

// The tensor that `operand` is, or else its number as a tensor of `dtype`.
inline Tensor TensorOf(const char* op, const Operand& operand, DType dtype) {
  const Tensor* tensor = operand.tensor();
  return tensor != nullptr ? *tensor : ScalarOf(op, operand.number(), dtype);
}

// Adds `term` to `sum`, which is undefined while it is a symbolic zero.
void AddTo(Tensor& sum, Tensor term);

// `shape` with size 1 on `axes`.
Dims KeptDims(const Shape& shape, absl::Span<const int64_t> axes);

// `x` with the sorted `axes` merged into one last axis, and the inverse, which
// is given the original shape.
Tensor MergeAxes(const Tensor& x, absl::Span<const int64_t> axes);
Tensor UnmergeAxes(const Tensor& merged, absl::Span<const int64_t> axes,
                   const Shape& shape);

// The mean, without a derivative and perhaps a few roundings off, by a sum that
// does not overflow. It serves as a shift that keeps large values' digits.
Tensor RoughMean(const Tensor& x, absl::Span<const int64_t> axes,
                 bool keep_dims);

// Cast without its check. Between integers it wraps, as their arithmetic does.
// From a floating dtype it saturates, with NaN as 0.
Tensor UncheckedCast(const Tensor& x, DType dtype);

// Casts bool and narrow integers to int64, in which NumPy accumulates them.
Tensor WidenIntegers(const Tensor& x);

// Gather in which `x` and `indices` share their first `batch_axes` axes.
Tensor BatchGather(const Tensor& x, const Tensor& indices, int64_t axis,
                   int64_t batch_axes);
// Its transpose: adds `updates` into zeros that have `size` along `axis`.
Tensor BatchScatterAdd(const Tensor& updates, const Tensor& indices,
                       int64_t axis, int64_t batch_axes, int64_t size);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_PRIMITIVES_H_
