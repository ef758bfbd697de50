// The `mlp` workload on made-up data that it can learn.

#ifndef TAPEFLOW_TESTS_DEVICE_MLP_TRAINING_H_
#define TAPEFLOW_TESTS_DEVICE_MLP_TRAINING_H_

#include <cstdint>
#include <utility>

#include "bench/workloads/network.h"
#include "tapeflow/tapeflow.h"

namespace tapeflow::testing::mlp {

using bench::Network;
using Examples = std::pair<Tensor, Tensor>;

inline Network RandomMlp() { return bench::RandomNetwork({784, 256, 128, 10}); }

// Noise around a centre for each class.
inline Examples RandomExamples(int64_t count) {
  const Tensor labels = ArgMax(RandomUniform({count, 10}));
  const Tensor centres = 0.2 * RandomNormal({10, 784});
  return {Gather(centres, labels) + RandomNormal({count, 784}), labels};
}

inline Tensor Logits(const Network& network, const Tensor& x) {
  return Forward(network, x, [](const Tensor& z) { return Relu(z); });
}

inline Tensor Loss(const Network& network, const Examples& batch) {
  return Mean(SoftmaxCrossEntropy(Logits(network, batch.first), batch.second));
}

// Trains, and gives the gradients that it used.
inline auto TrainingStep(const Network& network, const optim::Adam& adam,
                         const Group& group) {
  return [=](const Examples& batch) {
    Network gradients =
        AllReduce(Grad(Loss)(network, batch), group, ReduceOp::kMean);
    adam.Step(gradients);
    return gradients;
  };
}

}  // namespace tapeflow::testing::mlp

#endif  // TAPEFLOW_TESTS_DEVICE_MLP_TRAINING_H_
