#include "tapeflow/ops/normalization.h"

#include <cmath>
#include <numeric>

#include "src/core/variable_handle.h"
#include "src/ops/checks.h"
#include "tapeflow/ops/elementary.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow {
namespace internal {
namespace {

constexpr ReduceOptions kKeepDims = {.keep_dims = true};

void CheckFeatures(const char* op, const Tensor& x, double epsilon) {
  CheckFloating(op, x);
  if (x.rank() == 0) Fail(op, "needs a last axis of features, got ", x.type());
  if (!std::isfinite(epsilon) || epsilon < 0)
    Fail(op, "epsilon must be finite and 0 or more, got ", epsilon);
}

void CheckPerFeature(const char* op, const Tensor& x, const char* name,
                     const Tensor& vector) {
  if (vector.dtype() != x.dtype() || vector.rank() != 1 ||
      !MayEqual(vector.shape()[0], x.shape()[-1])) {
    Fail(op, "x is ", x.type(), ", so the ", name, " must be ",
         TensorType{x.dtype(), {x.shape()[-1]}}, ", got ", vector.type());
  }
}

void CheckArguments(const char* op, const Tensor& x, const Tensor& scale,
                    const Tensor& offset, NormalizationOptions options) {
  CheckFeatures(op, x, options.epsilon);
  if (scale.defined()) CheckPerFeature(op, x, "scale", scale);
  if (offset.defined()) CheckPerFeature(op, x, "offset", offset);
}

Tensor Standardize(const Tensor& centered, const Tensor& variance,
                   const Tensor& scale, const Tensor& offset, double epsilon) {
  Tensor factor = Rsqrt(variance + epsilon);
  if (scale.defined()) factor *= scale;
  return offset.defined() ? centered * factor + offset : centered * factor;
}

}  // namespace
}  // namespace internal

Tensor LayerNorm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                 NormalizationOptions options) {
  using internal::kKeepDims;
  internal::CheckArguments("LayerNorm", x, scale, offset, options);
  const Tensor rough = x - Mean(StopGradient(x), {-1}, kKeepDims);
  const Tensor centered = rough - Mean(rough, {-1}, kKeepDims);
  return internal::Standardize(centered,
                               Mean(Square(centered), {-1}, kKeepDims), scale,
                               offset, options.epsilon);
}

Tensor RmsNorm(const Tensor& x, const Tensor& scale,
               NormalizationOptions options) {
  internal::CheckArguments("RmsNorm", x, scale, {}, options);
  return internal::Standardize(x, Mean(Square(x), {-1}, internal::kKeepDims),
                               scale, {}, options.epsilon);
}

BatchNormResult BatchNorm(const Tensor& x, const Tensor& scale,
                          const Tensor& offset, NormalizationOptions options) {
  internal::CheckArguments("BatchNorm", x, scale, offset, options);
  if (x.rank() < 2) {
    internal::Fail("BatchNorm",
                   "needs an axis of examples before the features, got ",
                   x.type());
  }
  Dims axes(x.rank() - 1);
  std::iota(axes.begin(), axes.end(), 0);
  // The second mean removes the rounding error of the first, which is only a
  // shift and so needs no derivative.
  const Tensor value = internal::Snapshot(x);
  const Tensor shift = Mean(StopGradient(value), axes);
  const Tensor shifted = value - shift;
  const Tensor rest = Mean(shifted, axes);
  const Tensor centered = shifted - rest;
  const Tensor variance = Mean(Square(centered), axes);
  return {
      internal::Standardize(centered, variance, scale, offset, options.epsilon),
      shift + rest, variance};
}

Tensor BatchNorm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                 const Tensor& mean, const Tensor& variance,
                 NormalizationOptions options) {
  internal::CheckArguments("BatchNorm", x, scale, offset, options);
  if (!mean.defined() || !variance.defined())
    internal::Fail("BatchNorm", "the mean and the variance cannot be left out");
  internal::CheckPerFeature("BatchNorm", x, "mean", mean);
  internal::CheckPerFeature("BatchNorm", x, "variance", variance);
  return internal::Standardize(x - mean, variance, scale, offset,
                               options.epsilon);
}

}  // namespace tapeflow
