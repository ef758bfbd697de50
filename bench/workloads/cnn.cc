// A training step of the convolutional network.

#include "bench/workloads/cnn.h"

#include "bench/workloads/workloads.h"

namespace tapeflow::bench {

Task CnnTask(Mode mode, Scale scale) {
  const Cnn cnn = Variable(RandomCnn(scale));
  const optim::Adam optimizer(cnn, {.learning_rate = 1e-3});
  return MakeTraining(mode, optimizer, Grad(CnnLoss), cnn,
                      RandomNormal({scale.Work(64), 28, 28, 1}),
                      ArgMax(RandomUniform({scale.Work(64), 10})));
}

}  // namespace tapeflow::bench
