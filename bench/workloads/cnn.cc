// A training step of a convolutional network on images of 28 by 28.

#include <cmath>
#include <cstdint>
#include <vector>

#include "bench/workloads/network.h"
#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

struct Convolution {
  Tensor kernel;
  Tensor bias;
  TAPEFLOW_FIELDS(kernel, bias);
};

struct Cnn {
  std::vector<Convolution> features;
  Network classifier;
  TAPEFLOW_FIELDS(features, classifier);
};

Convolution RandomConvolution(int64_t inputs, int64_t outputs) {
  return {
      .kernel = RandomNormal({3, 3, inputs, outputs}) / std::sqrt(9 * inputs),
      .bias = Zeros({outputs})};
}

Tensor CnnLoss(const Cnn& cnn, Tensor x, const Tensor& labels) {
  for (const auto& [kernel, bias] : cnn.features)
    x = MaxPool2D(Relu(Conv2D(x, kernel, {.padding = Padding::kSame}) + bias),
                  2);
  const auto activation = [](const Tensor& z) { return Relu(z); };
  const Tensor logits =
      Forward(cnn.classifier, Reshape(x, {x.shape()[0], -1}), activation);
  return Mean(SoftmaxCrossEntropy(logits, labels));
}

}  // namespace

Step CnnStep(Mode mode, Scale scale) {
  const Cnn cnn = Variable(
      Cnn{.features = {RandomConvolution(1, scale(32)),
                       RandomConvolution(scale(32), scale(64))},
          .classifier = RandomNetwork({scale(64) * 7 * 7, scale(128), 10})});
  const optim::Adam adam(cnn, {.learning_rate = 1e-3});
  const auto train = [=](const Tensor& x, const Tensor& labels) {
    adam.Step(Grad(CnnLoss)(cnn, x, labels));
  };
  return MakeStep(mode, train, RandomNormal({scale(64), 28, 28, 1}),
                  ArgMax(RandomUniform({scale(64), 10})));
}

}  // namespace tapeflow::bench
