#include "tapeflow/nn/layers.h"

#include <limits>

#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/schema.h"
#include "src/nn/parameters.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/attention.h"
#include "src/ops/nn/normalization.h"
#include "src/ops/state/freezing_level.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/normalization.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::nn {
namespace {

using internal::CheckMade;
using internal::Fail;
using internal::NewVector;

constexpr const char* kAttention = "MultiHeadAttention";

void CheckHeads(int64_t width, int64_t heads) {
  if (heads < 1 || width % heads != 0)
    Fail(kAttention, "the number of heads must divide the width, ", width,
         ", got ", heads);
}

// [..., length, inputs] to [..., length, heads, depth].
Tensor ProjectToHeads(const Tensor& x, const Dense& layer, int64_t heads) {
  if (x.rank() < 2)
    Fail(kAttention, "needs inputs [..., length, width], got ", x.type());
  const Tensor y = internal::Project(kAttention, x, layer.weights, layer.bias);
  Dims shape(y.shape().begin(), y.shape().end());
  CheckHeads(shape.back(), heads);
  shape.back() /= heads;
  shape.insert(shape.end() - 1, heads);
  return Reshape(y, shape);
}

// The variance of a batch `x`, as an estimate of the population's.
Tensor Unbiased(const Tensor& variance, const Tensor& x) {
  return internal::Composite(
      variance, x, [&](const Tensor& variance, const Tensor& x) {
        if (x.size() < 2 * variance.size()) {
          Fail("BatchNorm",
               "training needs two or more values of each feature, got ",
               x.type(), "; drop a last batch of one example");
        }
        const double count = static_cast<double>(x.size()) /
                             static_cast<double>(variance.size());
        return variance * (count / (count - 1));
      });
}

}  // namespace

Dense::Dense(int64_t inputs, int64_t outputs, const WeightOptions& options)
    : weights(internal::NewWeights("Dense", {inputs, outputs}, options)),
      bias(internal::NewBias("Dense", outputs, options)) {}

Tensor Dense::operator()(const Tensor& x) const {
  return internal::Project("Dense", x, weights, bias);
}

Embedding::Embedding(int64_t count, int64_t width, const WeightOptions& options)
    : table(internal::NewWeights("Embedding", {count, width}, options,
                                 RandomNormal)) {}

Tensor Embedding::operator()(const Tensor& indices) const {
  CheckMade("Embedding", table);
  return tapeflow::Embedding(table, indices);
}

LayerNorm::LayerNorm(int64_t features, NormLayerOptions options)
    : scale(NewVector("LayerNorm", features, 1, options.dtype)),
      offset(NewVector("LayerNorm", features, 0, options.dtype)),
      epsilon(options.epsilon) {}

Tensor LayerNorm::operator()(const Tensor& x) const {
  CheckMade("LayerNorm", scale);
  return tapeflow::LayerNorm(x, scale, offset, {epsilon});
}

RmsNorm::RmsNorm(int64_t features, NormLayerOptions options)
    : scale(NewVector("RmsNorm", features, 1, options.dtype)),
      epsilon(options.epsilon) {}

Tensor RmsNorm::operator()(const Tensor& x) const {
  CheckMade("RmsNorm", scale);
  return tapeflow::RmsNorm(x, scale, {epsilon});
}

GroupNorm::GroupNorm(int64_t num_groups, int64_t features,
                     NormLayerOptions options)
    : scale(NewVector("GroupNorm", features, 1, options.dtype)),
      offset(NewVector("GroupNorm", features, 0, options.dtype)),
      groups(num_groups),
      epsilon(options.epsilon) {
  internal::CheckFeatureGroups("GroupNorm", groups, features);
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  CheckMade("GroupNorm", scale);
  return tapeflow::GroupNorm(x, groups, scale, offset, {epsilon});
}

InstanceNorm::InstanceNorm(int64_t features, NormLayerOptions options)
    : scale(NewVector("InstanceNorm", features, 1, options.dtype)),
      offset(NewVector("InstanceNorm", features, 0, options.dtype)),
      epsilon(options.epsilon) {}

Tensor InstanceNorm::operator()(const Tensor& x) const {
  CheckMade("InstanceNorm", scale);
  return tapeflow::InstanceNorm(x, scale, offset, {epsilon});
}

BatchNorm::BatchNorm(int64_t features, BatchNormOptions options)
    : scale(NewVector("BatchNorm", features, 1, options.dtype)),
      offset(NewVector("BatchNorm", features, 0, options.dtype)),
      running_mean{NewVector("BatchNorm", features, 0,
                             internal::ComputedDTypeOf(options.dtype))},
      running_variance{NewVector("BatchNorm", features, 1,
                                 internal::ComputedDTypeOf(options.dtype))},
      momentum(options.momentum),
      epsilon(options.epsilon) {
  if (!(momentum >= 0 && momentum <= 1))
    Fail("BatchNorm", "momentum must be from 0 to 1, got ", momentum);
}

Tensor BatchNorm::operator()(const Tensor& x, Phase phase) const {
  const Tensor& mean = running_mean.value;
  const Tensor& variance = running_variance.value;
  CheckMade("BatchNorm", mean);
  const internal::Widening wide("BatchNorm", x);
  const auto widened = [&](const Tensor& each) {
    return wide ? wide(each) : each;
  };
  if (phase == Phase::kEvaluation || internal::FreezingLevel::Freezes(mean)) {
    return wide.Round(tapeflow::BatchNorm(
        widened(x), widened(scale), widened(offset), internal::Widen(mean),
        internal::Widen(variance), {epsilon}));
  }

  const BatchNormResult batch = tapeflow::BatchNorm(widened(x), widened(scale),
                                                    widened(offset), {epsilon});
  const Tensor unbiased = Unbiased(StopGradient(batch.variance), x);
  if (internal::StripTransparent(unbiased).handle().kind() ==
      internal::HandleKind::kBatched) {
    Fail("BatchNorm",
         "the layer cannot train inside Vmap, where each example would give "
         "its own running statistics. Call it on the whole batch, or use "
         "Phase::kEvaluation or LayerNorm");
  }
  // False for NaN. A mean that is not finite spoils the variance too.
  const Tensor is_finite =
      All(unbiased < std::numeric_limits<double>::infinity());
  const auto blend = [&](const Tensor& running, const Tensor& latest) {
    const Tensor old = internal::Widen(StopGradient(running));
    const Tensor next = Where(is_finite, old + momentum * (latest - old), old);
    Assign(running, Cast(next, running.dtype()));
  };
  blend(mean, StopGradient(batch.mean));
  blend(variance, unbiased);
  return wide.Round(batch.output);
}

Tensor Dropout::operator()(const Tensor& x, Phase phase,
                           DiscreteOptions options) const {
  if (phase == Phase::kEvaluation) return x;
  return tapeflow::Dropout(x, rate, options);
}

MultiHeadAttention::MultiHeadAttention(int64_t width, int64_t num_heads,
                                       const WeightOptions& options)
    : MultiHeadAttention(width, num_heads, width, options) {}

MultiHeadAttention::MultiHeadAttention(int64_t width, int64_t num_heads,
                                       int64_t context_width,
                                       const WeightOptions& options)
    : query(width, width, options),
      key(context_width, width, options),
      value(context_width, width, options),
      output(width, width, options),
      heads(num_heads) {
  CheckHeads(width, heads);
}

Tensor MultiHeadAttention::operator()(const Tensor& x,
                                      const AttentionOptions& options) const {
  return (*this)(x, x, options);
}

Tensor MultiHeadAttention::operator()(const Tensor& x, const Tensor& context,
                                      const AttentionOptions& options) const {
  const Tensor queries = ProjectToHeads(x, query, heads);
  const Tensor keys = ProjectToHeads(context, key, heads);
  const Tensor y =
      Attention(queries, keys, ProjectToHeads(context, value, heads), options);
  Dims shape(y.shape().begin(), y.shape().end() - 1);
  shape.back() *= y.shape()[y.rank() - 1];
  return output(Reshape(y, shape));
}

}  // namespace tapeflow::nn
