#ifndef TAPEFLOW_OPS_CUMULATIVE_H_
#define TAPEFLOW_OPS_CUMULATIVE_H_

#include <cstdint>

#include "tapeflow/core/tensor.h"

namespace tapeflow {

// For example CumSum(x, 0, {.reverse = true}).
struct CumulativeOptions {
  // Accumulates from the end of the axis.
  bool reverse = false;
};

// Running sums and products. Bool and narrow integers give int64.
Tensor CumSum(const Tensor& x, int64_t axis = -1,
              CumulativeOptions options = {});
Tensor CumProd(const Tensor& x, int64_t axis = -1,
               CumulativeOptions options = {});

namespace internal {

struct CumulativeAttributes {
  int64_t axis;
  bool reverse = false;
};
extern const Schema<CumulativeAttributes> kCumSum, kCumProd;
// LinearRecurrence(b, a) is y[i] = b[i] + ChainMul(a[i], y[i - 1]).
extern const Schema<CumulativeAttributes> kLinearRecurrence;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_CUMULATIVE_H_
