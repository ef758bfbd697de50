// Measures of size and spread, for floating dtypes. Axes are as for Sum.

#ifndef TAPEFLOW_OPS_STATISTICS_H_
#define TAPEFLOW_OPS_STATISTICS_H_

#include <cstdint>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow {

// For example {.ddof = 1}, for the unbiased variance of a sample.
struct VarianceOptions {
  bool keep_dims = false;
  // The divisor is the number of elements less this, and at least 0.
  int64_t ddof = 0;
};

// The mean squared deviation. The mean is subtracted first, so a large one
// costs no accuracy.
Tensor Variance(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
                VarianceOptions options = {});
// The square root of Variance. Its gradient is 0 where all the elements are
// equal.
Tensor StdDev(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
              VarianceOptions options = {});

// For example Norm(x, {-1}, {.order = 1}).
struct NormOptions {
  bool keep_dims = false;
  // 0 counts the elements that are not zero, and ±∞ take the extreme magnitude.
  double order = 2;
};

// (Σ |x|ᵖ)^(1/p) of the elements along `axes`, taken as one vector. It
// overflows or underflows only if the result does, and has gradient 0 at 0.
Tensor Norm(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
            NormOptions options = {});
// Σ x². Its Hessian at 0 is 2I, where that of the square of Norm is NaN.
Tensor SquaredNorm(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
                   ReduceOptions options = {});

namespace internal {

// The Euclidean norm along the last axis. Composed of other ops, its second
// derivatives would leave the range long before its value does.
extern const OpDef kNorm;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_STATISTICS_H_
