// A 784-256-128-10 classifier with ReLU between its layers.

#ifndef TAPEFLOW_EXAMPLES_FASHION_MNIST_MODEL_H_
#define TAPEFLOW_EXAMPLES_FASHION_MNIST_MODEL_H_

#include <tapeflow/tapeflow.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "examples/fashion_mnist/dataset.h"

namespace fashion_mnist {

using tapeflow::DType;
using tapeflow::Tensor;

struct Dense {
  Tensor weights;
  Tensor bias;
  TAPEFLOW_FIELDS(weights, bias);
};

using Network = std::vector<Dense>;

// He initialisation: a variance of 2 / inputs keeps the activations' scale from
// one ReLU layer to the next.
inline Network RandomNetwork(uint64_t seed, DType dtype) {
  tapeflow::Generator generator(seed);
  const auto layer = [&](int64_t inputs, int64_t outputs) {
    const Tensor normal = tapeflow::RandomNormal(
        {inputs, outputs}, {.dtype = dtype, .generator = &generator});
    return Dense{.weights = normal * std::sqrt(2.0 / inputs),
                 .bias = tapeflow::Zeros({outputs}, dtype)};
  };
  return {layer(kPixels, 256), layer(256, 128), layer(128, kClasses)};
}

// `images` is uint8, with a row of pixels for each image.
inline Tensor Logits(const Network& network, const Tensor& images) {
  Tensor x = Cast(images, network.front().weights.dtype()) * (1.0 / 255);
  for (const Dense& layer : network) {
    x = MatMul(x, layer.weights) + layer.bias;
    if (&layer != &network.back()) x = Relu(x);
  }
  return x;
}

inline Tensor Loss(const Network& network, const Tensor& images,
                   const Tensor& labels) {
  return Mean(SoftmaxCrossEntropy(Logits(network, images), labels));
}

inline double Accuracy(const Network& network, const Tensor& images,
                       const Tensor& labels) {
  const Tensor is_right = ArgMax(Logits(network, images)) == labels;
  return Mean(Cast(is_right, DType::kFloat64)).item<double>();
}

}  // namespace fashion_mnist

#endif  // TAPEFLOW_EXAMPLES_FASHION_MNIST_MODEL_H_
