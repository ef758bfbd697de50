// Ops that bring features to a common scale. The features are on the last axis
// of `x`. `scale` and `offset` are vectors with one entry for each feature, in
// the dtype of `x`; pass Tensor() to leave one out. A variance divides by the
// number of elements, and subtracts the mean first, so that a large mean costs
// no accuracy.

#ifndef TAPEFLOW_OPS_NORMALIZATION_H_
#define TAPEFLOW_OPS_NORMALIZATION_H_

#include <cstdint>

#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {

// For example LayerNorm(x, scale, offset, {.epsilon = 1e-6}).
struct NormalizationOptions {
  // Added under the square root. It must be finite, and 0 or more.
  double epsilon = 1e-5;
};

// (x - mean) / √(variance + epsilon) * scale + offset, with the mean and the
// variance of each row.
Tensor LayerNorm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                 NormalizationOptions options = {});

// x / √(mean(x²) + epsilon) * scale, with the mean of each row.
Tensor RmsNorm(const Tensor& x, const Tensor& scale,
               NormalizationOptions options = {});

// The formula of LayerNorm for an `x` of [batch, ..., features]. The features
// are cut into `groups` equal runs, and each example has a mean and a variance
// for each run, over all its places.
Tensor GroupNorm(const Tensor& x, int64_t groups, const Tensor& scale,
                 const Tensor& offset, NormalizationOptions options = {});
// GroupNorm with a group for each feature. It needs an axis of places.
Tensor InstanceNorm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                    NormalizationOptions options = {});

// The normalised batch, and the moments that it was normalised by.
struct BatchNormResult {
  Tensor output;
  // One entry for each feature. Keep running averages of them for evaluation.
  Tensor mean;
  Tensor variance;
  TAPEFLOW_FIELDS(output, mean, variance);
};

// The formula of LayerNorm, with each feature's mean and variance over all the
// other axes, of which there must be one or more.
BatchNormResult BatchNorm(const Tensor& x, const Tensor& scale,
                          const Tensor& offset,
                          NormalizationOptions options = {});
// The same with a given mean and variance, for evaluation.
Tensor BatchNorm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                 const Tensor& mean, const Tensor& variance,
                 NormalizationOptions options = {});

namespace internal {

// NormalizeRows(x, scale, offset). The scale and the offset are vectors along
// the last axis of x, or of rank 0.
struct NormalizeAttributes {
  double epsilon;
  bool centers;  // Whether each row's mean is taken away first.
};
extern const Schema<NormalizeAttributes> kNormalizeRows;

// The same from other ops, for where there is no kernel.
Tensor ComposeNormalizeRows(const OpCall& call);

// NormalizeRowsGradient(x, scale, g) gives the gradients of x and of a vector
// scale and offset. It is a composite.
extern const Schema<NormalizeAttributes> kNormalizeRowsGradient;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_NORMALIZATION_H_
