#include "tapeflow/nn/recurrent.h"

#include <limits>
#include <utility>
#include <vector>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/nn/parameters.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/variable.h"
#include "tapeflow/transforms/control_flow.h"

namespace tapeflow::nn {
namespace {

using internal::Fail;
using internal::NewBias;
using internal::NewWeights;
using internal::Project;

int64_t GateWidth(const char* who, int64_t hidden, int64_t gates) {
  if (hidden < 1 || hidden > std::numeric_limits<int32_t>::max())
    Fail(who, "the hidden size must be from 1 to 2^31 - 1, got ", hidden);
  return hidden * gates;
}

// An orthogonal matrix for each gate.
Tensor NewRecurrentWeights(int64_t hidden, int64_t gates,
                           const WeightOptions& options) {
  std::vector<Tensor> blocks(gates);
  for (Tensor& block : blocks)
    block = Orthogonal({hidden, hidden}, {options.dtype, options.generator});
  return Variable(Concat(blocks, 1));
}

// What the input adds to the gates, for all times in one product, time first.
Tensor ProjectSequence(const char* who, const Tensor& x, const Tensor& weights,
                       const Tensor& bias) {
  if (x.rank() < 2)
    Fail(who, "needs an input [..., length, inputs], got ", x.type());
  return MoveAxis(Project(who, x, weights, bias), -2, 0);
}

Tensor FirstState(const char* who, const Tensor& given, const Tensor& x,
                  const Tensor& recurrent_weights) {
  Dims shape(x.shape().begin(), x.shape().end() - 1);
  shape.back() = recurrent_weights.shape()[0];
  if (!given.defined()) return Zeros(shape, x.dtype());
  if (const TensorType type = {x.dtype(), Shape(shape)}; given.type() != type)
    Fail(who, "an input of ", x.type(), " needs a state of ", type, ", got ",
         given.type());
  return internal::Snapshot(given);
}

}  // namespace

Lstm::Lstm(int64_t inputs, int64_t hidden, const WeightOptions& options)
    : weights(
          NewWeights("Lstm", {inputs, GateWidth("Lstm", hidden, 4)}, options)),
      recurrent_weights(NewRecurrentWeights(hidden, 4, options)) {
  if (options.bias)
    bias = Variable(Pad(Ones({hidden}, options.dtype), {{hidden, 2 * hidden}}));
}

Lstm::Result Lstm::operator()(const Tensor& x, const State& initial) const {
  const Tensor inputs = ProjectSequence("Lstm", x, weights, bias);
  const auto step = [&](const State& state, const Tensor& input) {
    const std::vector<Tensor> gates =
        Split(Project("Lstm", state.hidden, recurrent_weights, input), 4, -1);
    const Tensor cell =
        Sigmoid(gates[1]) * state.cell + Sigmoid(gates[0]) * Tanh(gates[2]);
    const Tensor hidden = Sigmoid(gates[3]) * Tanh(cell);
    return std::pair(State{hidden, cell}, hidden);
  };
  const State first = {FirstState("Lstm", initial.hidden, x, recurrent_weights),
                       FirstState("Lstm", initial.cell, x, recurrent_weights)};
  const auto [last, outputs] = Scan(step, first, inputs);
  return {MoveAxis(outputs, 0, -2), last};
}

Gru::Gru(int64_t inputs, int64_t hidden, const WeightOptions& options)
    : weights(
          NewWeights("Gru", {inputs, GateWidth("Gru", hidden, 3)}, options)),
      recurrent_weights(NewRecurrentWeights(hidden, 3, options)),
      bias(NewBias("Gru", 3 * hidden, options)),
      recurrent_bias(NewBias("Gru", 3 * hidden, options)) {}

Gru::Result Gru::operator()(const Tensor& x, const Tensor& initial) const {
  const Tensor inputs = ProjectSequence("Gru", x, weights, bias);
  const auto step = [&](const Tensor& state, const Tensor& input) {
    const std::vector<Tensor> fresh = Split(input, 3, -1);
    const std::vector<Tensor> old =
        Split(Project("Gru", state, recurrent_weights, recurrent_bias), 3, -1);
    const Tensor candidate =
        Tanh(fresh[2] + Sigmoid(fresh[0] + old[0]) * old[2]);
    const Tensor next =
        candidate + Sigmoid(fresh[1] + old[1]) * (state - candidate);
    return std::pair(next, next);
  };
  const auto [last, outputs] =
      Scan(step, FirstState("Gru", initial, x, recurrent_weights), inputs);
  return {MoveAxis(outputs, 0, -2), last};
}

}  // namespace tapeflow::nn
