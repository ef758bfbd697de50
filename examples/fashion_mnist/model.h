// A 784-256-128-10 classifier with ReLU between its layers.

#ifndef TAPEFLOW_EXAMPLES_FASHION_MNIST_MODEL_H_
#define TAPEFLOW_EXAMPLES_FASHION_MNIST_MODEL_H_

#include <tapeflow/tapeflow.h>

#include <vector>

#include "examples/fashion_mnist/images.h"

namespace fashion_mnist {

namespace nn = tapeflow::nn;

using Network = std::vector<nn::Dense>;

inline Network RandomNetwork(DType dtype) {
  const nn::WeightOptions options = {.initializer = nn::HeNormal,
                                     .dtype = dtype};
  return {nn::Dense(kPixels, 256, options), nn::Dense(256, 128, options),
          nn::Dense(128, kClasses, options)};
}

inline Tensor Logits(const Network& network, const Tensor& images) {
  Tensor x = Cast(images, network.front().weights.dtype()) * (1.0 / 255);
  for (const nn::Dense& layer : network) {
    x = layer(x);
    if (&layer != &network.back()) x = Relu(x);
  }
  return x;
}

inline Tensor Loss(const Network& network, const Examples& batch) {
  return Mean(SoftmaxCrossEntropy(Logits(network, batch.images), batch.labels));
}

}  // namespace fashion_mnist

#endif  // TAPEFLOW_EXAMPLES_FASHION_MNIST_MODEL_H_
