// A convolutional network on images of 28 by 28.

#ifndef TAPEFLOW_BENCH_WORKLOADS_CNN_H_
#define TAPEFLOW_BENCH_WORKLOADS_CNN_H_

#include <cmath>
#include <cstdint>
#include <vector>

#include "bench/task.h"
#include "bench/workloads/network.h"

namespace tapeflow::bench {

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

inline Convolution RandomConvolution(int64_t inputs, int64_t outputs) {
  return {
      .kernel = RandomNormal({3, 3, inputs, outputs}) / std::sqrt(9 * inputs),
      .bias = Zeros({outputs})};
}

inline Cnn RandomCnn(Scale scale) {
  return {.features = {RandomConvolution(1, scale(32)),
                       RandomConvolution(scale(32), scale(64))},
          .classifier = RandomNetwork({scale(64) * 7 * 7, scale(128), 10})};
}

inline Tensor CnnLoss(const Cnn& cnn, Tensor x, const Tensor& labels) {
  for (const auto& [kernel, bias] : cnn.features)
    x = MaxPool2D(Relu(Conv2D(x, kernel, {.padding = Padding::kSame}) + bias),
                  2);
  const auto activation = [](const Tensor& z) { return Relu(z); };
  const Tensor logits =
      Forward(cnn.classifier, Reshape(x, {x.shape()[0], -1}), activation);
  return Mean(SoftmaxCrossEntropy(logits, labels));
}

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_WORKLOADS_CNN_H_
