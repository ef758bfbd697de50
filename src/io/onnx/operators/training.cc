// One step of an optimizer. The inputs are the rate R, the count T of steps so
// far, all the tensors X, all their gradients G, and then each kind of state.

#include <vector>

#include "src/io/onnx/operator.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal::onnx {
namespace {

// What one tensor's update reads. G has the term of `norm_coefficient` added.
struct UpdateOperands {
  Tensor rate, count, x, g;
  std::vector<Tensor> state;
};

// `update` changes x and the state.
void RunUpdates(Node& node, size_t num_states,
                void (*update)(const Node&, UpdateOperands&)) {
  const size_t each = 2 + num_states;
  if (node.num_inputs() < 2 + each || (node.num_inputs() - 2) % each != 0)
    node.Reject("needs R, T and ", each, " inputs for each tensor");
  const size_t count = (node.num_inputs() - 2) / each;
  std::vector<Tensor> outputs(count * (1 + num_states));
  for (size_t i = 0; i < count; ++i) {
    const auto input = [&](size_t kind) {
      return node.Input(2 + kind * count + i);
    };
    const Tensor x = input(0);
    UpdateOperands operands = {Cast(node.Input(0), x.dtype()),
                               Cast(node.Input(1), x.dtype()),
                               x,
                               node.Float("norm_coefficient", 0) * x + input(1),
                               {}};
    for (size_t k = 0; k < num_states; ++k)
      operands.state.push_back(input(2 + k));
    update(node, operands);
    outputs[i] = operands.x;
    for (size_t k = 0; k < num_states; ++k)
      outputs[(1 + k) * count + i] = operands.state[k];
  }
  for (const Tensor& output : outputs) node.Output(output);
}

void UpdateByMomentum(const Node& node, UpdateOperands& step) {
  const double alpha = node.Float("alpha");
  Tensor& v = step.state[0];
  v = alpha * v + Where(step.count > 0, node.Float("beta") * step.g, step.g);
  step.x -=
      step.rate * (node.String("mode") == "nesterov" ? step.g + alpha * v : v);
}

void UpdateByAdagrad(const Node& node, UpdateOperands& step) {
  Tensor& h = step.state[0];
  h += Square(step.g);
  step.x -= step.rate / (1 + step.count * node.Float("decay_factor", 0)) *
            step.g / (Sqrt(h) + node.Float("epsilon", 1e-6));
}

void UpdateByAdam(const Node& node, UpdateOperands& step) {
  const double alpha = node.Float("alpha", 0.9F);
  const double beta = node.Float("beta", 0.999F);
  Tensor& v = step.state[0];
  Tensor& h = step.state[1];
  v = alpha * v + (1 - alpha) * step.g;
  h = beta * h + (1 - beta) * Square(step.g);
  const Tensor correction =
      Where(step.count > 0,
            Sqrt(1 - Pow(beta, step.count)) / (1 - Pow(alpha, step.count)), 1);
  step.x -=
      step.rate * correction * (v / (Sqrt(h) + node.Float("epsilon", 1e-6)));
  step.x *= 1 - node.Float("norm_coefficient_post", 0);
}

void RunMomentum(Node& node) { RunUpdates(node, 1, UpdateByMomentum); }
void RunAdagrad(Node& node) { RunUpdates(node, 1, UpdateByAdagrad); }
void RunAdam(Node& node) { RunUpdates(node, 2, UpdateByAdam); }

constexpr Operator kTrainingOperators[] = {
    {"ai.onnx.preview.training.Momentum", 1, RunMomentum, "!R !T inputs...",
     "alpha beta norm_coefficient mode=standard|nesterov"},
    {"ai.onnx.preview.training.Adagrad", 1, RunAdagrad, "!R !T inputs...",
     "decay_factor epsilon norm_coefficient"},
    {"ai.onnx.preview.training.Adam", 1, RunAdam, "!R !T inputs...",
     "alpha beta epsilon norm_coefficient norm_coefficient_post"},
};

}  // namespace

Operators TrainingOperators() { return kTrainingOperators; }

}  // namespace tapeflow::internal::onnx
