#include "tapeflow/ops/activation.h"

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/layers.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementary.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/random.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/softmax.h"

namespace tapeflow::internal::onnx {

Tensor Elu(const Tensor& x, double alpha) {
  return Where(x > 0, x, alpha * Expm1(x));
}

Tensor HardSigmoid(const Tensor& x, double alpha, double beta) {
  return Clamp(alpha * x + beta, 0, 1);
}

Tensor Softsign(const Tensor& x) { return x / (1 + Abs(x)); }

Tensor ThresholdedRelu(const Tensor& x, double alpha) {
  return Where(x <= alpha, 0, x);
}

namespace {

// Runs a formula of input 0, and rounds its result once.
template <Tensor (*Formula)(const Node&, const Tensor&)>
void RunActivation(Node& node) {
  const Tensor& x = node.Input(0);
  node.Output(Cast(Formula(node, Computed(x)), x.dtype()));
}

Tensor CeluOf(const Node& node, const Tensor& x) {
  const double alpha = node.Float("alpha", 1);
  return Where(x > 0, x, alpha * Expm1(x / alpha));
}

Tensor EluOf(const Node& node, const Tensor& x) {
  return Elu(x, node.Float("alpha", 1));
}

Tensor HardSigmoidOf(const Node& node, const Tensor& x) {
  return HardSigmoid(x, node.Float("alpha", 0.2), node.Float("beta", 0.5));
}

Tensor HardSwishOf(const Node& /*node*/, const Tensor& x) {
  return x * HardSigmoid(x, 1.0 / 6, 0.5);
}

Tensor LeakyReluOf(const Node& node, const Tensor& x) {
  return LeakyRelu(x, node.Float("alpha", 0.01));
}

Tensor MishOf(const Node& /*node*/, const Tensor& x) {
  return x * Tanh(Softplus(x));
}

Tensor SeluOf(const Node& node, const Tensor& x) {
  const bool is_first = node.opset() < 6;
  return node.Float("gamma", is_first ? 1.0507 : 1.0507009873554805) *
         Elu(x, node.Float("alpha", is_first ? 1.6732 : 1.6732632423543772));
}

Tensor ShrinkOf(const Node& node, const Tensor& given) {
  const Tensor x =
      IsFloating(given.dtype()) ? given : Cast(given, DType::kFloat64);
  const double bias = node.Float("bias", 0);
  const double lambda = node.Float("lambd", 0.5);
  return Where(x < -lambda, x + bias, Where(x <= lambda, 0, x - bias));
}

Tensor SoftsignOf(const Node& /*node*/, const Tensor& x) { return Softsign(x); }

Tensor SwishOf(const Node& node, const Tensor& x) {
  const double alpha = node.Float("alpha", 1);
  return alpha == 1 ? Silu(x) : x * Sigmoid(alpha * x);
}

Tensor ThresholdedReluOf(const Node& node, const Tensor& x) {
  return ThresholdedRelu(x, node.Float("alpha", 1));
}

void RunGelu(Node& node) {
  node.Output(
      Gelu(node.Input(0),
           {.approximate = node.String("approximate", "none") == "tanh"}));
}

void RunRelu(Node& node) { node.Output(Relu(node.Input(0))); }
void RunSigmoid(Node& node) { node.Output(Sigmoid(node.Input(0))); }
void RunSoftplus(Node& node) { node.Output(Softplus(node.Input(0))); }
void RunTanh(Node& node) { node.Output(Tanh(node.Input(0))); }

void RunPRelu(Node& node) {
  const Tensor& x = node.Input(0);
  Tensor slope = node.Input(1);
  // Before NumPy's broadcasting came, a vector had a slope for each channel.
  if (node.opset() < 7 && slope.rank() == 1 && x.rank() > 2) {
    Dims dims(x.rank() - 1, 1);
    dims[0] = slope.size();
    slope = Reshape(slope, dims);
  }
  if (BroadcastShapes("PRelu", x.shape(), slope.shape()) != x.shape())
    node.Reject("a slope of shape ", slope.shape(), " does not broadcast to ",
                x.shape());
  node.Output(IsFloating(x.dtype()) ? LeakyRelu(x, slope)
                                    : Where(x < 0, x * slope, x));
}

// Before opset 13 these work on all the axes from `axis` on, taken as one.
void RunAlongAxis(Node& node, Tensor (*function)(const Tensor&, int64_t)) {
  const Tensor& x = node.Input(0);
  const bool merges = node.opset() < 13;
  const int64_t axis =
      NormalizeAxis("axis", node.Int("axis", merges ? 1 : -1), x.shape());
  if (!merges || axis == x.rank() - 1) return node.Output(function(x, axis));
  const Dims all = AllAxes(x.rank());
  node.Output(Reshape(
      function(MergeAxes(x, absl::MakeConstSpan(all).subspan(axis)), -1),
      x.shape()));
}

Tensor Hardmax(const Tensor& x, int64_t axis) {
  if (x.size() == 0) return x;
  return MoveAxis(OneHot(ArgMax(x, axis), x.shape()[axis], x.dtype()), -1,
                  axis);
}

void RunHardmax(Node& node) { RunAlongAxis(node, Hardmax); }
void RunLogSoftmax(Node& node) { RunAlongAxis(node, LogSoftmax); }
void RunSoftmax(Node& node) { RunAlongAxis(node, Softmax); }

// Zero unless the node is in training mode.
double DropoutRate(const Node& node) {
  if (node.opset() < 7)
    return node.Flag("is_test") ? 0 : node.Float("ratio", 0.5);
  if (!node.HasInput(2) || node.KnownInt(2) == 0) return 0;
  return node.HasInput(1) ? node.KnownFloat(1) : 0.5;
}

void RunDropout(Node& node) {
  const Tensor& x = node.Input(0);
  const double rate = DropoutRate(node);
  if (rate == 0 && !node.WantsOutput(1)) return node.Output(x);
  Tensor factors = Filled({ComputedDTypeOf(x.dtype()), x.shape()}, 1);
  if (rate != 0)
    factors = Dropout(factors, rate, {.generator = &node.generator()});
  const Tensor kept = factors != 0;
  node.Output(Cast(Where(kept, Computed(x) * factors, 0), x.dtype()));
  node.Output(node.opset() < 10 ? Cast(kept, x.dtype()) : kept);
}

// The first opset had the attribute consumed_inputs, a hint about memory.
constexpr Operator kActivationOperators[] = {
    {"Celu", 12, RunActivation<CeluOf>, "X", "alpha"},
    {"Dropout", 1, RunDropout, "data", "consumed_inputs is_test ratio"},
    {"Dropout", 12, RunDropout, "data !ratio training_mode", "seed"},
    {"Elu", 1, RunActivation<EluOf>, "X", "alpha consumed_inputs"},
    {"Gelu", 20, RunGelu, "X", "approximate=none|tanh"},
    {"HardSigmoid", 1, RunActivation<HardSigmoidOf>, "X",
     "alpha beta consumed_inputs"},
    {"HardSwish", 14, RunActivation<HardSwishOf>, "X"},
    {"Hardmax", 1, RunHardmax, "input", "axis"},
    {"LeakyRelu", 1, RunActivation<LeakyReluOf>, "X", "alpha consumed_inputs"},
    {"LogSoftmax", 1, RunLogSoftmax, "input", "axis"},
    {"Mish", 18, RunActivation<MishOf>, "X"},
    {"PRelu", 1, RunPRelu, "X slope", "consumed_inputs", kWrapsType},
    {"Relu", 1, RunRelu, "X", "consumed_inputs", kKeepsType},
    {"Selu", 1, RunActivation<SeluOf>, "X", "alpha consumed_inputs gamma"},
    {"Shrink", 9, RunActivation<ShrinkOf>, "input", "bias lambd", kWrapsType},
    {"Sigmoid", 1, RunSigmoid, "X", "consumed_inputs"},
    {"Softmax", 1, RunSoftmax, "input", "axis"},
    {"Softplus", 1, RunSoftplus, "X"},
    {"Softsign", 1, RunActivation<SoftsignOf>, "input"},
    {"Swish", 24, RunActivation<SwishOf>, "X", "alpha"},
    {"Tanh", 1, RunTanh, "input", "consumed_inputs"},
    {"ThresholdedRelu", 10, RunActivation<ThresholdedReluOf>, "X", "alpha"},
};

}  // namespace

Operators ActivationOperators() { return kActivationOperators; }

}  // namespace tapeflow::internal::onnx
