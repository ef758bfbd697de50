// Training steps of dense networks. Overhead dominates the small one, and
// matrix products the other.

#include <cmath>
#include <cstdint>
#include <vector>

#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

struct Dense {
  Tensor weights;
  Tensor bias;
  TAPEFLOW_FIELDS(weights, bias);
};

using Network = std::vector<Dense>;

Network RandomNetwork(const std::vector<int64_t>& widths) {
  Network network;
  for (size_t i = 1; i < widths.size(); ++i) {
    const int64_t inputs = widths[i - 1];
    network.push_back(
        {.weights = RandomNormal({inputs, widths[i]}) / std::sqrt(inputs),
         .bias = Zeros({widths[i]})});
  }
  return network;
}

template <typename Activation>
Tensor Forward(const Network& network, Tensor x, Activation activation) {
  for (const Dense& layer : network) {
    x = MatMul(x, layer.weights) + layer.bias;
    if (&layer != &network.back()) x = activation(x);
  }
  return x;
}

Tensor SquaredError(const Network& network, const Tensor& x, const Tensor& y) {
  const auto activation = [](const Tensor& z) { return Tanh(z); };
  return Mean(Square(Forward(network, x, activation) - y));
}

Tensor CrossEntropy(const Network& network, const Tensor& x,
                    const Tensor& labels) {
  const auto activation = [](const Tensor& z) { return Relu(z); };
  return Mean(SoftmaxCrossEntropy(Forward(network, x, activation), labels));
}

}  // namespace

Step SmallMlpStep(Mode mode) {
  const Network network = Variable(RandomNetwork({16, 64, 64, 1}));
  const optim::Sgd sgd(network, {.learning_rate = 0.01});
  const auto train = [=](const Tensor& x, const Tensor& y) {
    sgd.Step(Grad(SquaredError)(network, x, y));
  };
  return MakeStep(mode, train, RandomNormal({32, 16}), RandomNormal({32, 1}));
}

Step MlpStep(Mode mode) {
  const Network network = Variable(RandomNetwork({784, 256, 128, 10}));
  const optim::Adam adam(network, {.learning_rate = 1e-3});
  const auto train = [=](const Tensor& x, const Tensor& labels) {
    adam.Step(Grad(CrossEntropy)(network, x, labels));
  };
  return MakeStep(mode, train, RandomNormal({128, 784}),
                  ArgMax(RandomUniform({128, 10})));
}

}  // namespace tapeflow::bench
