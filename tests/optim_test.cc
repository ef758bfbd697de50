// The optimizers, against their formulas in plain doubles.

#include <cmath>
#include <functional>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/catch.h"
#include "tests/tensor_testing.h"

namespace tapeflow::testing {
namespace {

Tensor Loss(const Tensor& w) { return Sum(w * w * w); }

template <class Optimizer>
std::function<void()> Stepper(const Optimizer& optimizer, const Tensor& w,
                              bool traced) {
  const auto step = [optimizer, w] { optimizer.Step(Grad(Loss)(w)); };
  if (traced) return Trace(step);
  return step;
}

TEST_CASE("Sgd follows its formula", "[optim]") {
  const double momentum = GENERATE(0.0, 0.9);
  const Tensor w = Variable(Vec({0.7}));
  const optim::Sgd sgd(w, {.learning_rate = 0.1, .momentum = momentum});
  const auto step = Stepper(sgd, w, GENERATE(false, true));
  double x = 0.7;
  double velocity = 0;
  double rate = 0.1;
  for (int t = 1; t <= 5; ++t) {
    step();
    velocity = momentum * velocity + 3 * x * x;
    x -= rate * velocity;
    CHECK_THAT(w, HasValues({x}));
    sgd.SetLearningRate(rate /= 2);
  }
}

TEST_CASE("Adam follows its formula and spares earlier reads", "[optim]") {
  const double decay = GENERATE(0.0, 0.1);
  const Tensor initial = Vec({0.7});
  const Tensor w = Variable(initial);
  const optim::Adam adam(w, {.learning_rate = 0.1,
                             .beta1 = 0.8,
                             .beta2 = 0.9,
                             .epsilon = 1e-3,
                             .weight_decay = decay});
  const auto step = Stepper(adam, w, GENERATE(false, true));
  double x = 0.7;
  double m = 0;
  double v = 0;
  double rate = 0.1;
  for (int t = 1; t <= 5; ++t) {
    const Tensor before = StopGradient(w);
    step();
    CHECK_THAT(before, HasValues({x}));
    const double g = 3 * x * x;
    m = 0.8 * m + 0.2 * g;
    v = 0.9 * v + 0.1 * g * g;
    x -=
        rate * (decay * x + m / (1 - std::pow(0.8, t)) /
                                (std::sqrt(v / (1 - std::pow(0.9, t))) + 1e-3));
    CHECK_THAT(w, HasValues({x}));
    adam.SetLearningRate(rate /= 2);
  }
  CHECK_THAT(initial, HasValues({0.7}));
}

TEST_CASE("An optimizer refuses bad input before it changes anything",
          "[optim]") {
  const std::vector<Tensor> w = {Variable(Vec({1})), Variable(Vec({2}))};
  CHECK_THROWS_MATCHES(optim::Sgd(Vec({1})), Error,
                       ErrorSays({"Sgd", "variable"}));
  CHECK_THROWS_MATCHES(optim::Adam(w, {.beta1 = 1}), Error,
                       ErrorSays({"Adam", "beta1"}));
  CHECK_THROWS_MATCHES(optim::Sgd(w).Step(Vec({1})), Error,
                       ErrorSays({"1 gradients for 2"}));
  CHECK_THROWS_MATCHES(
      optim::Adam(w).Step(std::vector<Tensor>{Vec({1}), Vec({1, 2})}), Error,
      ErrorSays({"parameter 1"}));
  CHECK_THAT(w[0], HasValues({1}));
}

}  // namespace
}  // namespace tapeflow::testing
