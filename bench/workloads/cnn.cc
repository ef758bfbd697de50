// A training step of the convolutional network.

#include "bench/workloads/cnn.h"

namespace tapeflow::bench {

Step CnnStep(Mode mode, Scale scale) {
  const Cnn cnn = Variable(RandomCnn(scale));
  const optim::Adam adam(cnn, {.learning_rate = 1e-3});
  const auto train = [=](const Tensor& x, const Tensor& labels) {
    adam.Step(Grad(CnnLoss)(cnn, x, labels));
  };
  return MakeStep(mode, train, RandomNormal({scale.Work(64), 28, 28, 1}),
                  ArgMax(RandomUniform({scale.Work(64), 10})));
}

}  // namespace tapeflow::bench
