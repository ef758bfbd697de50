// Code that was written for the host, on parameters that are placed.

#include <cmath>
#include <vector>

#include "tests/distributed/parallel/two_components.h"

namespace tapeflow::testing::placed_training_test {
namespace {

using Leaves = std::vector<Tensor>;

Leaves PlacedPair(const Device& a, const Device& b) {
  return Variable(Leaves{CopyTo(Vec({1, -2}), a), CopyTo(Vec({3}), b)});
}

template <class Optimizer, class Options>
Leaves Descend(Leaves p, const Options& options, bool traced) {
  const Optimizer optimizer(p, options);
  const auto step = [&] {
    optimizer.Step(Leaves{Sin(p[0]), p[1] * p[1]}, Sum(p[1]));
  };
  const auto fast = Trace(step);
  for (int i = 0; i < 3; ++i) traced ? fast() : step();
  CHECK(optimizer.state().step.template item<int64_t>() == 3);
  return p;
}

template <class Optimizer, class Options>
void CheckStepsAnywhere(Options options) {
  const TwoComponents on;
  const Device host;
  const bool traced = GENERATE(false, true);
  const auto check = [&](const Device& a, const Device& b) {
    CAPTURE(a, b, traced);
    const Leaves expected =
        Descend<Optimizer>(PlacedPair(host, host), options, false);
    const Leaves p = Descend<Optimizer>(PlacedPair(a, b), options, traced);
    CHECK_THAT(p[0], IsCloseTo(expected[0]));
    CHECK_THAT(p[1], IsCloseTo(expected[1]));
  };
  check(on.both, on.first);
  options.clip_norm = 0.5;
  options.schedule = [](const Tensor& steps) { return 1 / (1 + steps); };
  check(on.second, on.second);
  check(on.both, on.both);
  check(on.first, on.second);
  check(host, on.second);
}

TEST_CASE("Adam steps parameters wherever they are", "[threads]") {
  CheckStepsAnywhere<optim::Adam>(optim::AdamOptions{.learning_rate = 0.1});
}

TEST_CASE("Sgd steps parameters wherever they are", "[threads]") {
  CheckStepsAnywhere<optim::Sgd>(
      optim::SgdOptions{.learning_rate = 0.1, .momentum = 0.9});
}

TEST_CASE("An optimizer's state is beside its parameters") {
  const TwoComponents on;
  const DeviceScope elsewhere(on.first);
  const optim::Adam adam(PlacedPair(on.second, on.both));
  CHECK(adam.state().first_moment.at("0").device() == on.second);
  CHECK(adam.state().second_moment.at("1").device() == on.both);
  CHECK(optim::Adam(PlacedPair(on.both, on.both)).state().step.device() ==
        on.both);
}

TEST_CASE("A gradient that is not finite on one device moves nothing on any") {
  const TwoComponents on;
  const Leaves p = PlacedPair(on.first, on.second);
  const optim::Sgd sgd(p, {.learning_rate = 0.1});
  const auto step = [&](const Leaves& gradients) { sgd.Step(gradients); };
  const int bad = GENERATE(0, 1);
  Leaves gradients = {p[0] * 1, p[1] * 1};
  gradients[bad] *= std::nan("");
  const std::string label = "gradient of '" + std::to_string(bad);
  CHECK_THROWS_MATCHES(step(gradients), Error, ErrorSays({label}));
  CHECK_THROWS_MATCHES(Trace(step)(gradients), Error, ErrorSays({label}));
  CHECK_THAT(p[0], HasValues({1, -2}));
  CHECK_THAT(p[1], HasValues({3}));
  CHECK(sgd.state().step.item<int64_t>() == 0);
}

}  // namespace
}  // namespace tapeflow::testing::placed_training_test
