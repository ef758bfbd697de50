// The gradient of a recurrent network: a long loop of small matrix products.

#include <cstdint>

#include "bench/workloads/network.h"
#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

// `inputs` is [steps, batch, features]. The cell gives its four gates side by
// side.
Tensor MeanSquareOfStates(const Dense& cell, const Tensor& inputs) {
  const int64_t steps = inputs.shape()[0];
  const int64_t hidden = cell.bias.shape()[0] / 4;
  Tensor h = Zeros({inputs.shape()[1], hidden});
  Tensor c = h;
  Tensor total = Scalar(0.0F);
  for (const Tensor& x : Unstack(inputs)) {
    const Tensor gates = MatMul(Concat({x, h}, 1), cell.weights) + cell.bias;
    const auto gate = [&](int64_t k) {
      return Slice(gates, 1, k * hidden, (k + 1) * hidden);
    };
    c = Sigmoid(gate(1)) * c + Sigmoid(gate(0)) * Tanh(gate(2));
    h = Sigmoid(gate(3)) * Tanh(c);
    total = total + Mean(Square(h));
  }
  return total / steps;
}

}  // namespace

Task LstmTask(Mode mode, Scale scale) {
  const int64_t features = scale(32);
  const int64_t hidden = scale(128);
  const Dense cell = RandomNetwork({features + hidden, 4 * hidden}).front();
  return MakeTask(mode, Grad(MeanSquareOfStates), cell,
                  RandomNormal({scale.Work(64), scale(16), features}));
}

}  // namespace tapeflow::bench
