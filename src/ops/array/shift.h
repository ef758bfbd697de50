#ifndef TAPEFLOW_SRC_OPS_ARRAY_SHIFT_H_
#define TAPEFLOW_SRC_OPS_ARRAY_SHIFT_H_

#include <cstdint>

#include "src/ops/primitives.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {

// Gives each place of `axis` the element before it, or with `reverse` the one
// after it. The place that has none gets `fill`.
inline Tensor Shift(const Tensor& x, int64_t axis, bool reverse, int fill) {
  if (x.size() == 0) return x;
  const Tensor edge =
      Filled({x.dtype(), Shape(KeptDims(x.shape(), {axis}))}, fill);
  const Tensor rest =
      SliceCount(x, axis, reverse ? 1 : 0, 1, x.shape()[axis] - 1);
  return reverse ? Concat({rest, edge}, axis) : Concat({edge, rest}, axis);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_ARRAY_SHIFT_H_
