// Layers are structs that are trees. Their constructors make variables, so a
// copy of a layer shares its parameters, and Variable(layer) does not. Features
// are on the last axis. A default-constructed layer has no parameters, and is
// there to be assigned to.

#ifndef TAPEFLOW_NN_LAYERS_H_
#define TAPEFLOW_NN_LAYERS_H_

#include <cstdint>

#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/nn/frozen.h"
#include "tapeflow/nn/initializers.h"
#include "tapeflow/ops/attention.h"
#include "tapeflow/ops/random.h"

namespace tapeflow::nn {

// What Dropout and BatchNorm are being used for. A traced function that takes
// it as an argument keeps a graph for each.
enum class Phase : uint8_t { kTraining, kEvaluation };

// x weights + bias, from [..., inputs] to [..., outputs].
struct Dense {
  Dense() = default;
  Dense(int64_t inputs, int64_t outputs, const WeightOptions& options = {});

  Tensor operator()(const Tensor& x) const;

  Tensor weights;  // [inputs, outputs]
  Tensor bias;
  TAPEFLOW_FIELDS(weights, bias);
};

// A vector for each of `count` integers. It has no bias, and its default
// initializer is RandomNormal.
struct Embedding {
  Embedding() = default;
  Embedding(int64_t count, int64_t width, const WeightOptions& options = {});

  // Adds a last axis of size `width`.
  Tensor operator()(const Tensor& indices) const;

  Tensor table;  // [count, width]
  TAPEFLOW_FIELDS(table);
};

// For the layers below, whose scales start at 1 and offsets at 0.
struct NormLayerOptions {
  double epsilon = 1e-5;          // Added beneath the root that divides.
  DType dtype = DType::kFloat32;  // Of the parameters, and so of the inputs.
};

// The op LayerNorm, with a learned scale and offset.
struct LayerNorm {
  LayerNorm() = default;
  explicit LayerNorm(int64_t features, NormLayerOptions options = {});

  Tensor operator()(const Tensor& x) const;

  Tensor scale;
  Tensor offset;
  double epsilon = 0;
  TAPEFLOW_FIELDS(scale, offset, epsilon);
};

// The op RmsNorm, with a learned scale.
struct RmsNorm {
  RmsNorm() = default;
  explicit RmsNorm(int64_t features, NormLayerOptions options = {});

  Tensor operator()(const Tensor& x) const;

  Tensor scale;
  double epsilon = 0;
  TAPEFLOW_FIELDS(scale, epsilon);
};

// The op GroupNorm, with a learned scale and offset.
struct GroupNorm {
  GroupNorm() = default;
  // `num_groups` must divide `features`.
  GroupNorm(int64_t num_groups, int64_t features,
            NormLayerOptions options = {});

  Tensor operator()(const Tensor& x) const;

  Tensor scale;
  Tensor offset;
  int64_t groups = 1;
  double epsilon = 0;
  TAPEFLOW_FIELDS(scale, offset, groups, epsilon);
};

// The op InstanceNorm, with a learned scale and offset.
struct InstanceNorm {
  InstanceNorm() = default;
  explicit InstanceNorm(int64_t features, NormLayerOptions options = {});

  Tensor operator()(const Tensor& x) const;

  Tensor scale;
  Tensor offset;
  double epsilon = 0;
  TAPEFLOW_FIELDS(scale, offset, epsilon);
};

// For BatchNorm. `epsilon` and `dtype` are as in NormLayerOptions.
struct BatchNormOptions {
  // The share, from 0 to 1, that a batch gets in the running statistics.
  double momentum = 0.1;
  double epsilon = 1e-5;
  DType dtype = DType::kFloat32;
};

// In training it normalises by the batch's statistics and, if those are finite,
// moves the running ones toward them. In evaluation, or within a Frozen, it
// uses the running ones.
struct BatchNorm {
  BatchNorm() = default;
  explicit BatchNorm(int64_t features, BatchNormOptions options = {});

  Tensor operator()(const Tensor& x, Phase phase) const;

  Tensor scale;
  Tensor offset;
  Frozen<Tensor> running_mean;
  Frozen<Tensor> running_variance;  // Of the unbiased estimates.
  double momentum = 0;
  double epsilon = 0;
  TAPEFLOW_FIELDS(scale, offset, running_mean, running_variance, momentum,
                  epsilon);
};

// The op Dropout in training, and nothing in evaluation.
struct Dropout {
  Tensor operator()(const Tensor& x, Phase phase,
                    DiscreteOptions options = {}) const;

  double rate = 0.5;  // The chance that an element is dropped.
  TAPEFLOW_FIELDS(rate);
};

// The op Attention between dense layers. Inputs are [..., length, width], and a
// mask broadcasts to [..., heads, length, context_length].
struct MultiHeadAttention {
  MultiHeadAttention() = default;
  // `num_heads` must divide `width`.
  MultiHeadAttention(int64_t width, int64_t num_heads,
                     const WeightOptions& options = {});
  // For a context of another width.
  MultiHeadAttention(int64_t width, int64_t num_heads, int64_t context_width,
                     const WeightOptions& options = {});

  // Each position of `x` attends to those of `x`.
  Tensor operator()(const Tensor& x,
                    const AttentionOptions& options = {}) const;
  // Each attends to those of `context`.
  Tensor operator()(const Tensor& x, const Tensor& context,
                    const AttentionOptions& options = {}) const;

  Dense query;
  Dense key;
  Dense value;
  Dense output;
  int64_t heads = 1;
  TAPEFLOW_FIELDS(query, key, value, output, heads);
};

}  // namespace tapeflow::nn

#endif  // TAPEFLOW_NN_LAYERS_H_
