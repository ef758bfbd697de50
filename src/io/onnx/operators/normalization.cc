#include "tapeflow/ops/normalization.h"

#include <algorithm>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/layers.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementary.h"
#include "tapeflow/ops/pooling.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/statistics.h"

namespace tapeflow::internal::onnx {
namespace {

NormalizationOptions EpsilonOf(const Node& node) {
  return {.epsilon = node.Float("epsilon", 1e-5F)};
}

// Input i in the dtype that input 0 is computed in, or undefined if omitted.
Tensor ParameterAt(const Node& node, size_t i) {
  if (!node.HasInput(i)) return {};
  return Cast(node.Input(i), ComputedDTypeOf(node.Input(0).dtype()));
}

void OutputChannelsFirst(Node& node, const Tensor& y) {
  const Tensor& x = node.Input(0);
  node.Output(Reshape(MoveAxis(Cast(y, x.dtype()), -1, 1), x.shape()));
}

void RunBatchNormalization(Node& node) {
  if (node.opset() < 7 && !node.Flag("is_test"))
    node.Refuse("training before opset 14");
  const Tensor& given = node.Input(0);
  const Tensor x =
      Computed(given.rank() == 1 ? ExpandDims(given, 1)
                                 : MoveAxis(ImageInput(node, 0), 1, -1));
  Tensor parameters[4];
  for (size_t i = 0; i < 4; ++i) {
    InputOfShape(node, i + 1, {x.shape()[-1]});
    parameters[i] = ParameterAt(node, i + 1);
  }
  const auto& [scale, offset, mean, variance] = parameters;
  if (!node.Flag("training_mode"))
    return OutputChannelsFirst(
        node, BatchNorm(x, scale, offset, mean, variance, EpsilonOf(node)));
  const BatchNormResult batch = BatchNorm(x, scale, offset, EpsilonOf(node));
  OutputChannelsFirst(node, batch.output);
  const double momentum = node.Float("momentum", 0.9F);
  const DType dtype = node.Input(3).dtype();
  node.Output(Cast(mean * momentum + batch.mean * (1 - momentum), dtype));
  node.Output(
      Cast(variance * momentum + batch.variance * (1 - momentum), dtype));
}

void RunInstanceNormalization(Node& node) {
  const Tensor x = Computed(ImageInput(node, 1));
  const int64_t channels = x.shape()[1];
  const Tensor scale = Computed(InputOfShape(node, 1, {channels}));
  const Tensor offset = Computed(InputOfShape(node, 2, {channels}));
  if (x.rank() > 3)
    return OutputChannelsFirst(
        node, InstanceNorm(MoveAxis(x, 1, -1), scale, offset, EpsilonOf(node)));
  // Exporters write a group normalisation so, with a long row for each group.
  node.Output(
      Cast(LayerNorm(x, {}, {}, EpsilonOf(node)) * ExpandDims(scale, 1) +
               ExpandDims(offset, 1),
           node.Input(0).dtype()));
}

void RunGroupNormalization(Node& node) {
  const Tensor x = Computed(ImageInput(node, 0));
  const int64_t channels = x.shape()[1];
  const int64_t groups = node.Int("num_groups");
  if (groups < 1 || channels % groups != 0)
    node.Reject("num_groups must divide the ", channels, " channels, got ",
                groups);
  // Before opset 21 the channels of a group shared their scale and bias.
  const auto per_channel = [&](size_t i) {
    if (node.opset() >= 21) return Computed(InputOfShape(node, i, {channels}));
    const Tensor column =
        ExpandDims(Computed(InputOfShape(node, i, {groups})), 1);
    return Reshape(BroadcastTo(column, {groups, channels / groups}),
                   {channels});
  };
  OutputChannelsFirst(node,
                      GroupNorm(MoveAxis(x, 1, -1), groups, per_channel(1),
                                per_channel(2), EpsilonOf(node)));
}

// The axes of input 0 from `axis` on.
Dims NormalizedAxesOf(const Node& node) {
  const Shape& shape = node.Input(0).shape();
  const Dims axes = AllAxes(std::ssize(shape));
  return {axes.begin() + NormalizeAxis("axis", node.Int("axis", -1), shape),
          axes.end()};
}

// Normalises input 0, and applies the scale and any offset, which broadcast.
Tensor NormalizeTrailingAxes(const Node& node, bool centers) {
  const Tensor x = Computed(node.Input(0));
  const Dims axes = NormalizedAxesOf(node);
  const Tensor scale = Cast(node.Input(1), x.dtype());
  const Tensor offset = ParameterAt(node, 2);
  const auto normalize = [&](const Tensor& rows, const Tensor& factors,
                             const Tensor& terms) {
    return centers ? LayerNorm(rows, factors, terms, EpsilonOf(node))
                   : RmsNorm(rows, factors, EpsilonOf(node));
  };
  const Shape row({x.shape()[-1]});
  if (axes.size() == 1 && scale.shape() == row &&
      (!offset.defined() || offset.shape() == row))
    return normalize(x, scale, offset);
  Tensor y = Reshape(normalize(MergeAxes(x, axes), {}, {}), x.shape()) * scale;
  if (offset.defined()) y += offset;
  if (y.shape() != x.shape())
    node.Reject("the scale and the bias must broadcast to the input's shape, ",
                x.shape());
  return y;
}

void RunLayerNormalization(Node& node) {
  node.Output(Cast(NormalizeTrailingAxes(node, /*centers=*/true),
                   node.Input(0).dtype()));
  if (node.num_outputs() == 1) return;
  const Tensor x = Computed(node.Input(0));
  const Dims axes = NormalizedAxesOf(node);
  const DType stash = DTypeOf(node.Type("stash_type", ElementType::kFloat32));
  node.Output(Cast(Mean(x, axes, {.keep_dims = true}), stash));
  node.Output(Cast(
      Rsqrt(Variance(x, axes, {.keep_dims = true}) + EpsilonOf(node).epsilon),
      stash));
}

void RunRmsNormalization(Node& node) {
  node.Output(Cast(NormalizeTrailingAxes(node, /*centers=*/false),
                   node.Input(1).dtype()));
}

void RunLpNormalization(Node& node) {
  const Tensor x = Computed(node.Input(0));
  const Tensor norm =
      Norm(x, {NormalizeAxis("axis", node.Int("axis", -1), x.shape())},
           {.keep_dims = true, .order = static_cast<double>(node.Int("p", 2))});
  node.Output(Cast(Where(norm == 0, 0, x / norm), node.Input(0).dtype()));
}

void RunMeanVarianceNormalization(Node& node) {
  const Tensor x = Computed(node.Input(0));
  const Dims axes = node.Has("axes") ? node.Ints("axes") : Dims{0, 2, 3};
  node.Output(Cast((x - Mean(x, axes, {.keep_dims = true})) /
                       (StdDev(x, axes, {.keep_dims = true}) + 1e-9),
                   node.Input(0).dtype()));
}

// Divides by a power of the mean square of the neighbouring channels.
void RunLrn(Node& node) {
  const Tensor x = Computed(MoveAxis(ImageInput(node, 0), 1, -1));
  const int64_t size = node.Int("size");
  if (size < 1) node.Reject("size must be 1 or more, got ", size);
  if (x.size() == 0) return node.Output(node.Input(0));
  const int64_t channels = x.shape()[-1];
  const int64_t before = std::min((size - 1) / 2, channels);
  const int64_t window = before + 1 + std::min(size / 2, channels);
  const Tensor squares = Unslice(Reshape(Square(x), {-1, channels}), 1, before,
                                 1, channels + window - 1);
  const Tensor means =
      AveragePool1D(ExpandDims(Transpose(squares), 0), window, {.stride = 1});
  const double alpha = node.Float("alpha", 1e-4F) *
                       static_cast<double>(window) / static_cast<double>(size);
  const Tensor base =
      node.Float("bias", 1) + alpha * Reshape(Transpose(means), x.shape());
  OutputChannelsFirst(node, x / Pow(base, node.Float("beta", 0.75)));
}

constexpr Operator kNormalizationOperators[] = {
    {"BatchNormalization", 1, RunBatchNormalization, "X scale B ~mean ~var",
     "consumed_inputs epsilon is_test momentum spatial=1"},
    {"BatchNormalization", 14, RunBatchNormalization,
     "X scale B ~input_mean ~input_var", "epsilon momentum training_mode"},
    {"GroupNormalization", 18, RunGroupNormalization, "X scale bias",
     "epsilon num_groups stash_type"},
    {"InstanceNormalization", 1, RunInstanceNormalization, "input scale B",
     "consumed_inputs epsilon"},
    {"LRN", 1, RunLrn, "X", "alpha beta bias size"},
    {"LayerNormalization", 17, RunLayerNormalization, "X Scale B",
     "axis epsilon stash_type"},
    {"LpNormalization", 1, RunLpNormalization, "input", "axis p=1|2"},
    {"MeanVarianceNormalization", 9, RunMeanVarianceNormalization, "X", "axes"},
    {"RMSNormalization", 23, RunRmsNormalization, "X scale",
     "axis epsilon stash_type"},
};

}  // namespace

Operators NormalizationOperators() { return kNormalizationOperators; }

}  // namespace tapeflow::internal::onnx
