// A step that would overflow is refused, and changes nothing.

#include <limits>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/backends/c99/c_program.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::optimizer_overflow_test {
namespace {

using internal::Optimizer;
using T = const Tensor&;
using Tensors = std::vector<Tensor>;

constexpr float kInf = std::numeric_limits<float>::infinity();

Optimizer MakeOptimizer(int kind, const Tensors& w, double rate, bool checks) {
  if (kind == 3)
    return optim::Adam(w, {.learning_rate = rate, .check_finite = checks});
  if (kind == 4)
    return optim::AdamW(w, {.learning_rate = rate, .check_finite = checks});
  return optim::Sgd(w, {.learning_rate = rate,
                        .momentum = kind > 0 ? 0.9 : 0,
                        .nesterov = kind == 2,
                        .check_finite = checks});
}

Tensor StateOf(const Tensors& w, const Optimizer& optimizer) {
  Tensors parts;
  for (T leaf : internal::Flatten(std::pair(w, optimizer.state())))
    parts.push_back(Reshape(Cast(leaf, DType::kFloat64), {-1}));
  return Concat(parts);
}

TEST_CASE("A step is refused exactly when it would overflow", "[optim]") {
  const int kind = GENERATE(0, 1, 2, 3, 4);
  const double rate = GENERATE(1.0, 1e20);
  const bool traced = GENERATE(false, true);
  CAPTURE(kind, rate, traced);
  const Tensors w = Variable(Tensors{Ones({2}), Ones({5})});
  const Tensors twin = Variable(w);
  const Optimizer checked = MakeOptimizer(kind, w, rate, true);
  const Optimizer unchecked = MakeOptimizer(kind, twin, rate, false);
  Callable<void(const Tensors&)> step = [&](const Tensors& gradients) {
    checked.Step(gradients);
  };
  if (traced) step = Trace(step);
  int refused = 0;
  // After a large gradient, a velocity overflows the parameter by itself.
  for (const float g : {1.0F, 1e18F, 2e18F, 0.0F, 1e21F, 1.0F, 1.5e38F, 0.0F,
                        0.0F, 3e38F, 3e38F, -1e30F, 0.0F}) {
    CAPTURE(g);
    const Tensors gradients = {Ones({2}), Constant<float>({0, 1, 0, 0, g})};
    Assign(twin, w);
    Assign(unchecked.state(), checked.state());
    Tensor expected = StateOf(w, checked);
    unchecked.Step(gradients);
    if (All(IsFinite(StateOf(twin, unchecked)))) {
      step(gradients);
      expected = StateOf(twin, unchecked);
    } else {
      CHECK_REFUSED(step(gradients), "the new", "nothing was updated");
      ++refused;
    }
    CHECK_THAT(StateOf(w, checked), IsCloseTo(expected, 0));
  }
  CHECK(refused > 0);
}

TEST_CASE("State that was assigned is checked again", "[optim]") {
  const Tensor w = Variable(Constant<float>({1, -kInf}));
  const optim::Adam adam(w);
  adam.Step(Ones({2}));
  CHECK_THAT(w, HasValues({0.999, -kInf}, 1e-6));
  Assign(adam.state().second_moment.at(""), kInf);
  CHECK_REFUSED(adam.Step(Ones({2})), "the new state is infinite");
}

TEST_CASE("Overflow is refused in a loop and in exported C", "[optim]") {
  CProgram program;
  for (int kind = 0; kind < 4; ++kind) {
    const Tensors w = Variable(Tensors{Ones({1}), Ones({1})});
    const Optimizer optimizer = MakeOptimizer(kind, w, 10, true);
    const auto step = [=](const Tensors& x) {
      optimizer.Step(Tensors{Ones({1}), x[0]});
      return Tensors(w);
    };
    const auto loop = Trace([&](T g) {
      Scan(
          [&](T c, T) {
            step({c});
            return std::pair(c, std::tuple());
          },
          g, 2);
    });
    CHECK_REFUSED(loop(Full({1}, 1e38F)), "of '1' is infinite");
    CHECK_THAT(w[0], HasValues({1}));
    for (const float g : {1e38F, 2.0F})
      program.Add("step", step, {Full({1}, g)});
  }
  program.Check("-O0");
}

TEST_CASE("Clipping by a huge norm is right or refused", "[optim]") {
  const Tensor w = Variable(Zeros({2}));
  const optim::Sgd sgd(w, {.learning_rate = 1e9, .clip_norm = 1e-9});
  sgd.Step(Constant<float>({1.5e38F, 2e38F}));
  CHECK_THAT(w, HasValues({-0.6, -0.8}, 1e-5));
  CHECK_REFUSED(sgd.Step(Full({2}, 3e38F)), "joint norm", "infinite");
}

}  // namespace
}  // namespace tapeflow::testing::optimizer_overflow_test
