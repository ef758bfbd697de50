// Training steps of dense networks. Overhead dominates the small one, and
// matrix products the other.

#include "bench/workloads/network.h"
#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

Tensor CrossEntropy(const Network& network, const Tensor& x,
                    const Tensor& labels) {
  const auto activation = [](const Tensor& z) { return Relu(z); };
  return Mean(SoftmaxCrossEntropy(Forward(network, x, activation), labels));
}

}  // namespace

Task SmallMlpTask(Mode mode, Scale scale) {
  const Network network =
      Variable(RandomNetwork({scale(16), scale(64), scale(64), 1}));
  const optim::Sgd optimizer(network, {.learning_rate = 0.01});
  return MakeTraining(mode, optimizer, Grad(SquaredError), network,
                      RandomNormal({scale.Work(32), scale(16)}),
                      RandomNormal({scale.Work(32), 1}));
}

Task MlpTask(Mode mode, Scale scale) {
  const Network network =
      Variable(RandomNetwork({scale(784), scale(256), scale(128), 10}));
  const optim::Adam optimizer(network, {.learning_rate = 1e-3});
  return MakeTraining(mode, optimizer, Grad(CrossEntropy), network,
                      RandomNormal({scale.Work(128), scale(784)}),
                      ArgMax(RandomUniform({scale.Work(128), 10})));
}

}  // namespace tapeflow::bench
