// Dense networks, which several workloads use.

#ifndef TAPEFLOW_BENCH_WORKLOADS_NETWORK_H_
#define TAPEFLOW_BENCH_WORKLOADS_NETWORK_H_

#include <cmath>
#include <cstdint>
#include <vector>

#include "tapeflow/tapeflow.h"

namespace tapeflow::bench {

struct Dense {
  Tensor weights;
  Tensor bias;
  TAPEFLOW_FIELDS(weights, bias);
};

using Network = std::vector<Dense>;

inline Network RandomNetwork(const std::vector<int64_t>& widths) {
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

inline Tensor SquaredError(const Network& network, const Tensor& x,
                           const Tensor& y) {
  const auto activation = [](const Tensor& z) { return Tanh(z); };
  return Mean(Square(Forward(network, x, activation) - y));
}

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_WORKLOADS_NETWORK_H_
