// Scatters that combine the updates for a place by a maximum, a minimum or a
// mean. The arguments are those of ScatterAdd. A place that no index names
// keeps its value from `x`.

#ifndef TAPEFLOW_OPS_SCATTER_REDUCE_H_
#define TAPEFLOW_OPS_SCATTER_REDUCE_H_

#include <cstdint>

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// The mean of each segment, and 0 for an empty one, is
// ScatterMean(Zeros({n}), segments, values, 0, {.include_self = false}).
struct ScatterOptions {
  // Whether the value in `x` counts as one more update, as in PyTorch.
  bool include_self = true;
};

// Tied entries share the gradient equally, and NaN is passed on.
Tensor ScatterMax(const Tensor& x, const Tensor& indices,
                  const Operand& updates, int64_t axis = 0,
                  ScatterOptions options = {});
Tensor ScatterMin(const Tensor& x, const Tensor& indices,
                  const Operand& updates, int64_t axis = 0,
                  ScatterOptions options = {});

// For floating dtypes.
Tensor ScatterMean(const Tensor& x, const Tensor& indices,
                   const Operand& updates, int64_t axis = 0,
                   ScatterOptions options = {});

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_SCATTER_REDUCE_H_
