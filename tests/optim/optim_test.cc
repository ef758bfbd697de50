// The first-order optimizers, against PyTorch's and on bad input.

#include <cmath>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/backends/c99/c_program.h"
#include "tests/pytorch/named_values.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::optim_test {
namespace {

using internal::Flatten;
using internal::Optimizer;
using optim::Adam;
using optim::AdamW;
using optim::Sgd;
using T = const Tensor&;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();

struct Net {
  Tensor hidden = Variable(Wave(1, {3, 4}));
  Tensor bias = Variable(Wave(2, {4}));
  Tensor head = Variable(Wave(3, {4, 2}));
  TAPEFLOW_FIELDS(hidden, bias, head);
};

Tensor Loss(const Net& net, T x, T y) {
  return Mean(
      Square(MatMul(Tanh(MatMul(x, net.hidden) + net.bias), net.head) - y));
}

// The cases of tests/pytorch/make_optimizer_fixture.py.
std::map<std::string, Optimizer> OptimizersOf(const Net& net) {
  return {
      {"sgd", Sgd(net, {.learning_rate = 0.1})},
      {"momentum", Sgd(net, {.learning_rate = 0.1,
                             .momentum = 0.9,
                             .weight_decay = 0.05,
                             .schedule = optim::StepDecay(3, 0.7),
                             .clip_value = 0.2})},
      {"nesterov", Sgd(net, {.learning_rate = 0.1,
                             .momentum = 0.8,
                             .nesterov = true,
                             .weight_decay = 0.05,
                             .schedule = optim::ExponentialDecay(0.9),
                             .clip_norm = 1})},
      {"adam", Adam(net)},
      {"adam_decay",
       Adam(net, {.learning_rate = 0.05,
                  .beta1 = 0.8,
                  .beta2 = 0.9,
                  .epsilon = 1e-3,
                  .weight_decay = 0.1,
                  .schedule = [](T step) { return 1 / (1 + step); },
                  .clip_value = 0.5,
                  .clip_norm = 0.8})},
      {"adamw", AdamW(net)},
      {"adamw_warm", AdamW(net, {.learning_rate = 0.05,
                                 .weight_decay = 0.1,
                                 .schedule = optim::LinearWarmup(
                                     5, optim::CosineDecay(15, 0.1)),
                                 .clip_norm = 1})},
      {"adamw_frozen",
       AdamW(net,
             {.learning_rate = 0.05, .clip_norm = 0.5, .frozen = {"hidden"}})},
  };
}

using Step = Callable<Tensor(T, T)>;

Step StepOf(const Net& net, const Optimizer& optimizer, bool traced) {
  Step step = [=](T x, T y) {
    const auto [loss, gradients] = ValueAndGrad(Loss)(net, x, y);
    optimizer.Step(gradients, loss);
    return loss;
  };
  return traced ? Trace(step) : step;
}

Tensor TakeStep(const Step& step, int number) {
  return step(Wave(10 + number, {5, 3}), Wave(50 + number, {5, 2}));
}

std::vector<double> AllValues(const Net& net, const Optimizer& optimizer) {
  std::vector<double> all;
  for (T leaf : Flatten(std::pair(net, optimizer.state()))) {
    for (const double value : Values(leaf)) all.push_back(value);
  }
  return all;
}

TEST_CASE("Twenty steps of each optimizer follow PyTorch's", "[optim]") {
  const bool traced = GENERATE(false, true);
  for (const auto& entry : OptimizersOf({})) {
    const std::string& name = entry.first;
    CAPTURE(name, traced);
    const Net net;
    const Step step = StepOf(net, OptimizersOf(net).at(name), traced);
    std::vector<Tensor> results;
    results.reserve(23);
    for (int i = 0; i < 20; ++i) results.push_back(TakeStep(step, i));
    results.insert(results.end(), {net.hidden, net.bias, net.head});
    CHECK_THAT(Joined(results),
               HasValues(PyTorchValues("optimizers.txt", name), 1e-10));
  }
}

TEST_CASE("A step takes a new rate and spares earlier reads", "[optim]") {
  const Tensor w = Variable(Vec({1}));
  const Adam adam(w, {.learning_rate = 0.5, .epsilon = 0});
  const auto step = Trace([&] { adam.Step(w * 0 + 3); });
  const Tensor before = StopGradient(w);
  step();
  adam.SetLearningRate(0.125);
  step();
  CHECK_THAT(before, HasValues({1}));
  CHECK_THAT(w, HasValues({0.375}));
}

TEST_CASE("Schedules stay at their ends", "[optim]") {
  CHECK_THAT(optim::CosineDecay(4, 0.25)(Scalar(9.0)), HasValues({0.25}));
  CHECK_THAT(optim::LinearWarmup(4)(Scalar(9.0)), HasValues({1}));
  CHECK_THAT(optim::LinearWarmup(0)(Scalar(0.0)), HasValues({1}));
  CHECK_THAT(optim::StepDecay(49, 0.5)(Scalar(49.0)), HasValues({0.5}));
  CHECK_THROWS_MATCHES(optim::CosineDecay(0), Error,
                       ErrorSays({"CosineDecay", "at least 1"}));
  CHECK_THROWS_MATCHES(optim::ExponentialDecay(-1), Error,
                       ErrorSays({"ExponentialDecay", "-1"}));
}

TEST_CASE("An optimizer resumes from its state", "[optim]") {
  const std::string name = GENERATE("nesterov", "adamw_warm");
  const Net net;
  const Net copy;
  const Optimizer first = OptimizersOf(net).at(name);
  const Optimizer second = OptimizersOf(copy).at(name);
  first.SetLearningRate(0.02);
  for (int i = 0; i < 3; ++i) TakeStep(StepOf(net, first, false), i);
  Assign(copy, net);
  Assign(second.state(), first.state());
  TakeStep(StepOf(net, first, false), 3);
  TakeStep(StepOf(copy, second, false), 3);
  CHECK(AllValues(copy, second) == AllValues(net, first));
}

// Checkpoint files hold these names.
TEST_CASE("The paths in an optimizer's state are fixed", "[optim]") {
  using Paths = std::vector<std::string>;
  const auto paths = [](const Optimizer& optimizer) {
    return internal::ParameterList::Of(optimizer.state()).paths;
  };
  CHECK(paths(Sgd(Net(), {.momentum = 0.5, .frozen = {"head"}})) ==
        Paths{"step", "learning_rate", "velocity.bias", "velocity.hidden"});
  CHECK(paths(Adam(Net(), {.frozen = {"bias", "hidden"}})) ==
        Paths{"step", "learning_rate", "first_moment.head",
              "second_moment.head"});
}

TEST_CASE("A NaN or an infinity is refused and changes nothing", "[optim]") {
  const bool traced = GENERATE(false, true);
  const Net net;
  for (const auto& entry : OptimizersOf(net)) {
    CAPTURE(entry.first, traced);
    const Optimizer& optimizer = entry.second;
    Step step = [&](T spoil_head, T spoil_loss) {
      auto [loss, gradients] =
          ValueAndGrad(Loss)(net, Wave(0, {5, 3}), Wave(1, {5, 2}));
      gradients.head += spoil_head;
      optimizer.Step(gradients, loss + spoil_loss);
      return loss;
    };
    if (traced) step = Trace(step);
    step(Vec({0, 0}), Vec({0}));
    const std::vector<double> before = AllValues(net, optimizer);
    CHECK_THROWS_MATCHES(
        step(Vec({0, kNan}), Vec({0})), Error,
        ErrorSays({"gradient of 'head' is NaN after 1 steps"}));
    CHECK_THROWS_MATCHES(step(Vec({-kInf, 0}), Vec({0})), Error,
                         ErrorSays({"gradient of 'head' is infinite"}));
    CHECK_THROWS_MATCHES(step(Vec({0, 0}), Vec({kNan})), Error,
                         ErrorSays({"the loss is NaN"}));
    CHECK(AllValues(net, optimizer) == before);
    step(Vec({0, 0}), Vec({0}));
    CHECK(optimizer.state().step.item<int64_t>() == 2);
  }
}

TEST_CASE("The check holds in large, looping and loaded steps", "[optim]") {
  const std::vector<Tensor> w = {Variable(Ones({64, 64})),
                                 Variable(Ones({300, 301}))};
  const Sgd sgd(w);
  const auto step = [&](T x) {
    const Tensor rows =
        BroadcastTo(x, {8192, 64}) * Tanh(w[0].size() + Sum(w[0], {0}));
    sgd.Step(std::vector{MatMul(rows, Tanh(rows), {.transpose_a = true}),
                         Pad(Log(Reshape(x, {1, 1})), {{299, 0}, {300, 0}})});
    return x;
  };
  const auto says = ErrorSays({"Sgd", "gradient of '1' is NaN"});
  const Tensor bad = Scalar(-1.0F);
  CHECK_THROWS_MATCHES(Trace(step)(bad), Error, says);
  const auto loop = [&](T x) {
    Scan([&](T c, T) { return std::pair(step(c), std::tuple()); }, x, 2);
  };
  CHECK_THROWS_MATCHES(Trace(loop)(bad), Error, says);
  for (T each : w) CHECK(All(each == 1).item<bool>());

  const Scratch scratch;
  SaveFunction(scratch.file(), Trace(step).GraphFor(bad));
  CHECK_THROWS_MATCHES(LoadFunction(scratch.file())({bad}), Error, says);
}

TEST_CASE("An exported step refuses what an eager one does", "[optim]") {
  const Tensor w = Variable(Vec({1, 2}));
  const Sgd sgd(w, {.schedule = optim::CosineDecay(5), .clip_norm = 1});
  const auto step = [&](const std::vector<Tensor>& in) {
    sgd.Step(w * in[0]);
    return std::vector{w};
  };
  CProgram program;
  for (const double x : {3.0, kNan, kInf})
    program.Add("step", step, {Vec({1, x})}, {.calls = 2});
  program.Check("-O1");
}

TEST_CASE("The check passes large numbers, and can be switched off",
          "[optim]") {
  const Tensor w = Variable(Vec({0, 0}));
  Sgd(w, {.learning_rate = 1}).Step(Vec({1e308, 1e308}));
  CHECK_THAT(w, HasValues({-1e308, -1e308}));
  CHECK_THROWS_MATCHES(
      Sgd(w, {.schedule = [](T step) { return 1 / step; }}).Step(w), Error,
      ErrorSays({"learning rate is infinite"}));
  Sgd(w, {.check_finite = false}).Step(Vec({kNan, 0}));
  CHECK_THAT(w, HasValues({kNan, -1e308}));
}

TEST_CASE("Frozen parts and integers are left alone", "[optim]") {
  const std::tuple model(nn::Frozen{Variable(Vec({1}))}, nn::Frozen{Vec({2})},
                         Variable(Arange(1)), Variable(Vec({4})));
  auto gradients = MapTree(OnesLike, model);
  std::get<0>(gradients).value = Vec({kNan});
  Sgd(model, {.learning_rate = 0.5, .weight_decay = 1}).Step(gradients);
  CHECK_THAT(std::get<0>(model).value, HasValues({1}));
  CHECK_THAT(std::get<2>(model), HasValues({0}));
  CHECK_THAT(std::get<3>(model), HasValues({1.5}));
}

TEST_CASE("Adam needs no epsilon for a gradient that vanishes", "[optim]") {
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  const Tensor w = Variable(Ones({3}, dtype));
  const Adam adam(w, {.learning_rate = 0.5, .epsilon = GENERATE(0.0, 1e-200)});
  // The square of the second underflows.
  const double tiny = dtype == DType::kFloat32 ? 1e-30 : 1e-170;
  adam.Step(Cast(Vec({0, tiny, 3}), dtype));
  CHECK_THAT(w, HasValues({1, 1, 0.5}, 1e-6));
}

TEST_CASE("Clipping keeps a huge gradient from overflowing", "[optim]") {
  const Tensor w = Variable(Ones({2}));
  const Adam adam = GENERATE(false, true)
                        ? Adam(w, {.learning_rate = 0.25, .clip_value = 1})
                        : Adam(w, {.learning_rate = 0.25, .clip_norm = 1});
  adam.Step(Full({2}, 1e30F));
  CHECK_THAT(w, HasValues({0.75, 0.75}, 1e-5));
}

TEST_CASE("A mismatched tree is named and changes nothing", "[optim]") {
  using Tree = std::map<std::string, Tensor>;
  const Tensor one = Vec({1});
  const Tree w = Variable(Tree{{"a", one}, {"b", one}});
  const Adam adam(w);
  const auto refuses = [&](const Tree& gradients, const char* text) {
    CHECK_THROWS_MATCHES(adam.Step(gradients), Error,
                         ErrorSays({"Adam", text}));
  };
  refuses({{"a", one}}, "no gradient for the parameter at 'b'");
  refuses({{"a", one}, {"b", Tensor()}},
          "no gradient for the parameter at 'b'");
  refuses({{"a", one}, {"b", one}, {"c", one}},
          "no parameter for the gradient at 'c'");
  refuses({{"a", one}, {"c", one}}, "'b' meets a gradient at 'c'");
  refuses({{"a", one}, {"b", Vec({1, 2})}},
          "at 'b' is float64[1] but its gradient is float64[2]");
  CHECK_THAT(w.at("a"), HasValues({1}));
  CHECK_THAT(adam.state().step, HasValues({0}));
}

TEST_CASE("An optimizer refuses bad parameters and options", "[optim]") {
  const Net net;
  CHECK_THROWS_MATCHES(Sgd(Vec({1})), Error, ErrorSays({"Sgd", "variable"}));
  CHECK_THROWS_MATCHES(Sgd(std::vector{net.bias, net.bias}), Error,
                       ErrorSays({"'0' and '1' are one variable"}));
  CHECK_THROWS_MATCHES(Sgd(net, {.frozen = {"hid"}}), Error,
                       ErrorSays({"frozen names 'hid'"}));
  CHECK_THROWS_MATCHES(Sgd(nn::Frozen{net}), Error,
                       ErrorSays({"nothing to train"}));
  CHECK_THROWS_MATCHES(Sgd(net, {.nesterov = true}), Error,
                       ErrorSays({"nesterov"}));
  CHECK_THROWS_MATCHES(Adam(net, {.beta1 = 1}), Error,
                       ErrorSays({"Adam", "beta1"}));
  CHECK_THROWS_MATCHES(AdamW(net, {.clip_norm = 0}), Error,
                       ErrorSays({"AdamW", "clip_norm"}));
  CHECK_THROWS_MATCHES(
      Sgd(net, {.schedule = [](T) { return Vec({1, 2}); }}).Step(net), Error,
      ErrorSays({"schedule", "float64[2]"}));
}

}  // namespace
}  // namespace tapeflow::testing::optim_test
