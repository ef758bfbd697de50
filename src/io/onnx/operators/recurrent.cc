// Each direction of a recurrent layer is a Scan. The inputs' share of the gates
// is one product for all the steps.

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/layers.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/activation.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/transforms/control_flow.h"

namespace tapeflow::internal::onnx {
namespace {

struct GateActivation {
  Tensor operator()(const Tensor& x) const {
    if (name == "Sigmoid") return Sigmoid(x);
    if (name == "Tanh") return Tanh(x);
    if (name == "Relu") return Relu(x);
    if (name == "Softplus") return Softplus(x);
    if (name == "Softsign") return Softsign(x);
    if (name == "Elu") return Elu(x, *alpha);
    if (name == "LeakyRelu") return LeakyRelu(x, *alpha);
    if (name == "ThresholdedRelu") return ThresholdedRelu(x, *alpha);
    if (name == "HardSigmoid") return HardSigmoid(x, *alpha, *beta);
    if (name == "ScaledTanh") return *alpha * Tanh(*beta * x);
    return *alpha * x + *beta;
  }

  std::string_view name;
  // Only those that take them have them.
  std::optional<double> alpha = std::nullopt;
  std::optional<double> beta = std::nullopt;
};

constexpr GateActivation kGateActivations[] = {{"Sigmoid"},
                                               {"Tanh"},
                                               {"Relu"},
                                               {"Softplus"},
                                               {"Softsign"},
                                               {"Elu", 1},
                                               {"LeakyRelu", 0.01},
                                               {"ThresholdedRelu", 1},
                                               {"HardSigmoid", 0.2, 0.5},
                                               {"ScaledTanh", 1, 1},
                                               {"Affine", 1, 0}};

// Those of every direction. Each that takes an alpha or a beta takes the next.
std::vector<GateActivation> GateActivationsOf(
    const Node& node, absl::Span<const char* const> defaults,
    int64_t directions) {
  std::vector<std::string> names = node.Strings("activations");
  for (int64_t i = 0; !node.Has("activations") && i < directions; ++i)
    names.insert(names.end(), defaults.begin(), defaults.end());
  if (names.size() < defaults.size() * directions)
    node.Reject("needs ", defaults.size() * directions, " activations, got ",
                names.size());
  const std::vector<double> alphas = node.Floats("activation_alpha");
  const std::vector<double> betas = node.Floats("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<GateActivation> activations;
  for (const std::string& name : names) {
    const auto* found =
        std::ranges::find(kGateActivations, name, &GateActivation::name);
    if (found == std::end(kGateActivations))
      node.Refuse("the activation ", name);
    GateActivation& activation = activations.emplace_back(*found);
    if (activation.alpha && alpha != alphas.end()) activation.alpha = *alpha++;
    if (activation.beta && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

// One direction of a layer.
struct RecurrentCell {
  // Activation i, of an argument that is first clipped.
  Tensor Gate(size_t i, const Tensor& x) const {
    if (!node.Has("clip")) return activations[i](x);
    return activations[i](Clamp(x, -node.Float("clip"), node.Float("clip")));
  }

  // The share of the state `h` in `count` gates from `first` on.
  Tensor Recur(const Tensor& h, int64_t first, int64_t count) const {
    const int64_t start = first * h.shape()[1];
    const int64_t stop = start + count * h.shape()[1];
    const Tensor product =
        MatMul(h, Slice(weights, 0, start, stop), {.transpose_b = true});
    return bias.defined() ? product + Slice(bias, 0, start, stop) : product;
  }

  const Node& node;
  absl::Span<const GateActivation> activations;
  Tensor weights;
  Tensor bias = {};  // These two may be undefined.
  Tensor peepholes = {};
};

// Gives the next state from the last, and from the input's share of the gates.
using RecurrentStep = std::vector<Tensor> (*)(const RecurrentCell& cell,
                                              absl::Span<const Tensor> state,
                                              const Tensor& x);

std::vector<Tensor> RnnStep(const RecurrentCell& cell,
                            absl::Span<const Tensor> state, const Tensor& x) {
  return {cell.Gate(0, x + cell.Recur(state[0], 0, 1))};
}

// The gates are update, reset and hidden.
std::vector<Tensor> GruStep(const RecurrentCell& cell,
                            absl::Span<const Tensor> state, const Tensor& x) {
  const Tensor& h = state[0];
  const bool resets_product = cell.node.Flag("linear_before_reset");
  const int64_t count = resets_product ? 3 : 2;
  const std::vector<Tensor> given = Split(x, 3, 1);
  const std::vector<Tensor> recurred = Split(cell.Recur(h, 0, count), count, 1);
  const Tensor update = cell.Gate(0, given[0] + recurred[0]);
  const Tensor reset = cell.Gate(0, given[1] + recurred[1]);
  const Tensor hidden =
      cell.Gate(1, given[2] + (resets_product ? reset * recurred[2]
                                              : cell.Recur(reset * h, 2, 1)));
  return {(1 - update) * hidden + update * h};
}

// The gates are input, output, forget and cell.
std::vector<Tensor> LstmStep(const RecurrentCell& cell,
                             absl::Span<const Tensor> state, const Tensor& x) {
  const std::vector<Tensor> sums = Split(x + cell.Recur(state[0], 0, 4), 4, 1);
  const auto gate = [&](int64_t i, const Tensor& memory) {
    if (!cell.peepholes.defined()) return cell.Gate(0, sums[i]);
    return cell.Gate(0, sums[i] + Split(cell.peepholes, 3)[i] * memory);
  };
  const Tensor input = gate(0, state[1]);
  const Tensor forget =
      cell.node.Flag("input_forget") ? 1 - input : gate(2, state[1]);
  const Tensor memory = forget * state[1] + input * cell.Gate(1, sums[3]);
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

struct RecurrentKind {
  RecurrentStep step;
  int64_t gates;
  size_t states;
  absl::Span<const char* const> activations;
};

// The last states, and then the outputs of all the steps. `is_running` is
// undefined unless the sequences differ in length.
std::vector<Tensor> ScanCell(const RecurrentCell& cell, RecurrentStep step,
                             absl::Span<const Tensor> initial, const Tensor& xs,
                             const Tensor& is_running, bool reverse) {
  const size_t states = initial.size();
  const auto body = [&](absl::Span<const Tensor> given) {
    std::vector<Tensor> next = step(cell, given.first(states), given[states]);
    next.push_back(next[0]);
    if (!is_running.defined()) return next;
    for (size_t i = 0; i < states; ++i)
      next[i] = Where(given.back(), next[i], given[i]);
    next.back() = Where(given.back(), next.back(), 0);
    return next;
  };
  std::vector<Tensor> steps = {xs};
  if (is_running.defined()) steps.push_back(is_running);
  return FlatScan(body, initial, steps, {.reverse = reverse});
}

// For each step and sequence, with a last axis of size 1.
Tensor RunningSequences(const Node& node, int64_t length, int64_t batch) {
  if (!node.HasInput(4)) return {};
  const Tensor lengths = Cast(InputOfShape(node, 4, {batch}), DType::kInt64);
  const Tensor checked =
      Require("sequence_lens", lengths, lengths >= 0 && lengths <= length,
              "lengths from 0 to " + std::to_string(length));
  return Reshape(Arange(length), {length, 1, 1}) < ExpandDims(checked, 1);
}

void RunRecurrent(Node& node, const RecurrentKind& kind) {
  if (node.Input(0).rank() != 3 || node.Input(2).rank() != 3)
    node.Reject("X and R must have rank 3, got ", node.Input(0).type(), " and ",
                node.Input(2).type());
  const bool is_batch_first = node.Flag("layout");
  const auto swap_batch = [&](const Tensor& x) {
    return is_batch_first ? SwapAxes(x, 0, 1) : x;
  };
  const Tensor x = swap_batch(Computed(node.Input(0)));
  const int64_t batch = x.shape()[1];
  const std::string_view direction = node.String("direction", "forward");
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const int64_t size = node.Input(2).shape()[2];
  if (node.Int("hidden_size", size) != size)
    node.Reject("hidden_size does not match the shape of R, ",
                node.Input(2).shape());
  const int64_t width = Shape({kind.gates, size}, "R").num_elements();
  const std::vector<GateActivation> activations =
      GateActivationsOf(node, kind.activations, directions);
  const Tensor is_running = RunningSequences(node, x.shape()[0], batch);

  std::vector<Tensor> results[3];
  for (int64_t side = 0; side < directions; ++side) {
    const auto own = [&](size_t i, Dims shape) {
      shape.insert(shape.begin(), directions);
      return Unstack(Computed(InputOfShape(node, i, shape)))[side];
    };
    RecurrentCell cell = {node,
                          absl::MakeConstSpan(activations)
                              .subspan(side * kind.activations.size()),
                          own(2, {width, size})};
    Tensor xs = MatMul(x, own(1, {width, x.shape()[2]}), {.transpose_b = true});
    if (node.HasInput(3)) {
      const std::vector<Tensor> biases = Split(own(3, {2 * width}), 2);
      xs += biases[0];
      cell.bias = biases[1];
    }
    if (node.HasInput(7)) cell.peepholes = own(7, {3 * size});
    std::vector<Tensor> initial(kind.states, Zeros({batch, size}, x.dtype()));
    for (size_t i = 0; i < kind.states; ++i) {
      if (!node.HasInput(5 + i)) continue;
      const Dims shape = is_batch_first ? Dims{batch, directions, size}
                                        : Dims{directions, batch, size};
      initial[i] =
          Unstack(swap_batch(Computed(InputOfShape(node, 5 + i, shape))))[side];
    }
    const std::vector<Tensor> last =
        ScanCell(cell, kind.step, initial, xs, is_running,
                 side == 1 || direction == "reverse");
    results[0].push_back(last.back());
    for (size_t i = 0; i < kind.states; ++i) results[i + 1].push_back(last[i]);
  }
  const DType dtype = node.Input(0).dtype();
  const Tensor y = Cast(Stack(results[0], 1), dtype);
  node.Output(is_batch_first ? MoveAxis(y, 2, 0) : y);
  for (size_t i = 1; i <= kind.states; ++i)
    node.Output(swap_batch(Cast(Stack(results[i]), dtype)));
}

void RunRnn(Node& node) { RunRecurrent(node, {RnnStep, 1, 1, {"Tanh"}}); }

void RunGru(Node& node) {
  RunRecurrent(node, {GruStep, 3, 1, {"Sigmoid", "Tanh"}});
}

void RunLstm(Node& node) {
  RunRecurrent(node, {LstmStep, 4, 2, {"Sigmoid", "Tanh", "Tanh"}});
}

constexpr Operator kRecurrentOperators[] = {
    {"GRU", 1, RunGru, "X W R B sequence_lens initial_h",
     "activation_alpha activation_beta activations clip "
     "direction=forward|reverse|bidirectional hidden_size layout=0|1 "
     "linear_before_reset output_sequence"},
    {"LSTM", 1, RunLstm, "X W R B sequence_lens initial_h initial_c P",
     "activation_alpha activation_beta activations clip "
     "direction=forward|reverse|bidirectional hidden_size input_forget "
     "layout=0|1 output_sequence"},
    {"RNN", 1, RunRnn, "X W R B sequence_lens initial_h",
     "activation_alpha activation_beta activations clip "
     "direction=forward|reverse|bidirectional hidden_size layout=0|1 "
     "output_sequence"},
};

}  // namespace

Operators RecurrentOperators() { return kRecurrentOperators; }

}  // namespace tapeflow::internal::onnx
