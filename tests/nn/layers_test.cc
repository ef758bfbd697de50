#include <cmath>
#include <functional>
#include <limits>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/nn/layer_testing.h"

namespace tapeflow::testing::layers_test {
namespace {

using nn::Phase;
using T = const Tensor&;

constexpr DType kDouble = DType::kFloat64;
constexpr auto kCall = [](const auto& layer, T x) { return layer(x); };

FaultMatcher<Tensor> IsPyTorchs(const std::string& name) {
  return HasValues(PyTorchValues("layers.txt", name), 1e-10);
}

TEST_CASE("Dense, Embedding and the row norms follow their formulas", "[nn]") {
  const Tensor x = Wave(0, {2, 5, 3});
  CheckLayer(
      WithWaves(nn::Dense(3, 4, InDouble())), x, kCall,
      IsCloseTo(Sum(ExpandDims(x, -1) * Wave(1, {3, 4}), {2}) + Wave(2, {4}),
                1e-12, 1e-14));
  CHECK_FALSE(nn::Dense(3, 4, {.bias = false}).bias.defined());

  const auto unit = [](T y) {
    return y / Sqrt(Mean(y * y, {-1}, {true}) + 0.1) * Wave(1, {3});
  };
  const nn::NormLayerOptions options = {.epsilon = 0.1, .dtype = kDouble};
  CheckLayer(WithWaves(nn::RmsNorm(3, options)), x, kCall, IsCloseTo(unit(x)));
  CheckLayer(
      WithWaves(nn::LayerNorm(3, options)), x, kCall,
      IsCloseTo(unit(x - Mean(x, {-1}, {true})) + Wave(2, {3}), 1e-12, 1e-14));

  const Tensor indices = Constant<int64_t>({2, 0, 2});
  CheckLayer(
      WithWaves(nn::Embedding(4, 3, InDouble())), x,
      [&](const nn::Embedding& layer, T) { return layer(indices); },
      IsCloseTo(Gather(Wave(1, {4, 3}), indices)));
}

TEST_CASE("Lstm and Gru follow PyTorch's", "[nn]") {
  const Tensor x = Wave(0, {2, 4, 3});
  CheckLayer(
      WithWaves(nn::Lstm(3, 2, InDouble())), x,
      [](const nn::Lstm& lstm, T input) {
        return Joined(
            internal::Flatten(lstm(input, {Wave(8, {2, 2}), Wave(9, {2, 2})})));
      },
      IsPyTorchs("lstm"));
  CheckLayer(
      WithWaves(nn::Gru(3, 2, InDouble())), x,
      [](const nn::Gru& gru, T input) {
        return Joined(internal::Flatten(gru(input)));
      },
      IsPyTorchs("gru"));
}

TEST_CASE("A recurrent layer takes any batch axes and any length", "[nn]") {
  const nn::Lstm lstm(3, 2, InDouble());
  CHECK_THAT(lstm.bias, HasValues({0, 0, 1, 1, 0, 0, 0, 0}));
  const Tensor x = Wave(0, {2, 4, 3});
  CHECK_THAT(lstm(Unstack(x)[1]).outputs,
             IsCloseTo(Unstack(lstm(x).outputs)[1]));
  const nn::Lstm::Result head = lstm(Slice(x, 1, 0, 3));
  CHECK_THAT(lstm(Slice(x, 1, 3, 4), head.state).state.cell,
             IsCloseTo(lstm(x).state.cell));
  const nn::Lstm::Result none = lstm(Slice(x, 1, 0, 0), head.state);
  CHECK(none.outputs.shape() == Shape{2, 0, 2});
  CHECK_THAT(none.state.cell, IsCloseTo(head.state.cell));
}

TEST_CASE("MultiHeadAttention follows PyTorch's", "[nn]") {
  using Layer = nn::MultiHeadAttention;
  const Tensor x = Wave(0, {2, 3, 4});
  CheckLayer(
      WithWaves(Layer(4, 2, InDouble())), x,
      [](const Layer& layer, T input) {
        return layer(input, {.causal = true});
      },
      IsPyTorchs("self_attention"));
  CheckLayer(
      WithWaves(Layer(4, 2, 3, {.bias = false, .dtype = kDouble})),
      Wave(9, {2, 5, 3}),
      [&](const Layer& layer, T context) {
        return layer(x, context, {.mask = Wave(1, {2, 1, 1, 5}) > 0});
      },
      IsPyTorchs("cross_attention"));
}

nn::BatchNorm WavyBatchNorm() {
  nn::BatchNorm layer(3, {.momentum = 0.3, .epsilon = 0.01, .dtype = kDouble});
  WithWaves(std::pair(layer.scale, layer.offset));
  return layer;
}

TEST_CASE("BatchNorm follows PyTorch's through both phases", "[nn]") {
  const nn::BatchNorm layer = WavyBatchNorm();
  std::function<Tensor(T, Phase)> call = layer;
  if (GENERATE(false, true)) call = Trace(call);
  const Tensor first = call(Wave(5, {4, 3}), Phase::kTraining);
  const Tensor second = call(Wave(6, {2, 2, 3}), Phase::kTraining);
  call(Wave(6, {4, 3}) * Vec({1, std::numeric_limits<double>::infinity(), 1}),
       Phase::kTraining);
  const Tensor third = call(Wave(7, {4, 3}), Phase::kEvaluation);
  CHECK_THAT(Joined({first, second, layer.running_mean.value,
                     layer.running_variance.value, third}),
             IsPyTorchs("batch_norm"));

  const Phase phase = GENERATE(Phase::kTraining, Phase::kEvaluation);
  CHECK(
      CheckGradients([&](T x) { return Sin(layer(x, phase)); }, Wave(0, {4, 3}))
          .ok());
}

struct Model {
  nn::Frozen<nn::Dense> frozen = {nn::Dense(3, 3, InDouble())};
  nn::BatchNorm norm = WavyBatchNorm();
  nn::Dropout dropout = {0.5};
  TAPEFLOW_FIELDS(frozen, norm, dropout);
};

TEST_CASE("Training moves neither frozen layers nor, by itself, statistics",
          "[nn]") {
  const Model model;
  const Model before = Variable(model);
  const optim::AdamW adam(model, {.learning_rate = 0.1, .weight_decay = 1});
  const Generator generator(1);
  const auto loss = [&](const Model& m, T x) {
    return Sum(Sin(m.dropout(m.norm(m.frozen(x), Phase::kTraining),
                             Phase::kTraining, {&generator})));
  };
  std::function<void(T)> step = [&](T x) { adam.Step(Grad(loss)(model, x)); };
  if (GENERATE(false, true)) step = Trace(step);
  for (const double phase : {0, 1}) {
    step(Wave(phase, {4, 3}));
    loss(before, Wave(phase, {4, 3}));
  }
  CHECK_THAT(model.frozen.value.weights,
             IsCloseTo(before.frozen.value.weights, 0));
  CHECK_THAT(model.norm.running_variance.value,
             IsCloseTo(before.norm.running_variance.value));
  CHECK_THAT(generator.state, HasValues({1, 4}));
  CHECK(All(model.norm.scale != before.norm.scale).item<bool>());
}

TEST_CASE("A traced Dropout follows its phase and draws afresh", "[nn]") {
  const auto dropout = Trace(nn::Dropout{0.25});
  const Tensor x = Full({1000}, 0.75);
  const Tensor first = dropout(x, Phase::kTraining);
  CHECK_THAT(dropout(x, Phase::kEvaluation), IsCloseTo(x, 0));
  CHECK_THAT(Max(first), HasValues({1}));
  CHECK_THAT(Mean(first), HasValues({0.75}, 0.1));
  CHECK(Any(dropout(x, Phase::kTraining) != first).item<bool>());
}

TEST_CASE("Initialisers have their variances", "[nn]") {
  const Generator generator(3);
  const std::vector<std::pair<nn::Initializer, double>> cases = {
      {nn::GlorotUniform, 2.0 / 1000},
      {nn::GlorotNormal, 2.0 / 1000},
      {nn::HeUniform, 2.0 / 200},
      {nn::HeNormal, 2.0 / 200},
      {nn::LeCunNormal, 1.0 / 200}};
  for (const auto& [initializer, variance] : cases) {
    const Tensor w = initializer({2, 5, 20, 80}, {kDouble, &generator});
    CHECK_THAT(Mean(w * w), HasValues({variance}, 0.05));
    CHECK_THAT(Mean(w), HasValues({0}, 0, 0.05 * std::sqrt(variance)));
  }
  const Tensor tall = Reshape(nn::Orthogonal({2, 3, 4}, {kDouble}), {6, 4});
  const Tensor wide = nn::Orthogonal({4, 7}, {kDouble});
  CHECK_THAT(MatMul(Transpose(tall), tall),
             IsCloseTo(Eye(4, kDouble), 0, 1e-14));
  CHECK_THAT(MatMul(wide, Transpose(wide)),
             IsCloseTo(Eye(4, kDouble), 0, 1e-14));

  const Generator first(5);
  const Generator second(5);
  CHECK_THAT(nn::Dense(3, 2, {.initializer = nn::HeNormal, .generator = &first})
                 .weights,
             IsCloseTo(nn::HeNormal({3, 2}, {.generator = &second}), 0));
}

TEST_CASE("Layers refuse bad sizes and inputs", "[nn]") {
  CHECK_THROWS_MATCHES(nn::Dense(0, 2), Error, ErrorSays({"Dense", "[0, 2]"}));
  CHECK_THROWS_MATCHES(nn::Dense(3, 2)(Ones({4, 2})), Error,
                       ErrorSays({"Dense", "size 3", "float32[4, 2]"}));
  CHECK_THROWS_MATCHES(nn::Dense()(Ones({2})), Error,
                       ErrorSays({"Dense", "no parameters"}));
  CHECK_THROWS_MATCHES(
      nn::Dense(3, 2, {.initializer = [](auto, auto) { return Ones({3}); }}),
      Error, ErrorSays({"initializer", "float32[3, 2]"}));
  CHECK_THROWS_MATCHES(nn::HeNormal({3}), Error,
                       ErrorSays({"HeNormal", "[3]"}));
  CHECK_THROWS_MATCHES(nn::MultiHeadAttention(6, 4), Error,
                       ErrorSays({"heads must divide"}));
  CHECK_THROWS_MATCHES(nn::Gru(3, 2)(Ones({5, 4, 3}), Ones({4, 2})), Error,
                       ErrorSays({"Gru", "state of float32[5, 2]"}));
  CHECK_THROWS_MATCHES(nn::BatchNorm(3)(Ones({1, 3}), Phase::kTraining), Error,
                       ErrorSays({"BatchNorm", "two or more"}));
}

TEST_CASE("BatchNorm refuses to train inside Vmap", "[nn]") {
  const nn::BatchNorm layer(2);
  const auto train = [&](const Tensor& x) {
    return layer(x, nn::Phase::kTraining);
  };
  const Tensor x = Ones({3, 4, 2});
  const auto says = ErrorSays({"BatchNorm", "inside Vmap", "whole batch"});
  CHECK_THROWS_MATCHES(Vmap(train)(x), Error, says);
  CHECK_THROWS_MATCHES(Trace(Vmap(Grad(train)))(x), Error, says);
  CHECK_THAT(layer.running_mean.value, HasValues({0, 0}));
}

// A user's layer that has state, beside the library's.
struct CountingBlock {
  nn::BatchNorm norm{3, {.dtype = kDouble}};
  Tensor calls = Variable(Scalar(0.0));
  TAPEFLOW_FIELDS(norm, calls);

  Tensor operator()(T x, Phase phase, T log) const {
    Assign(calls, calls + 1);
    Assign(log, log + 1);
    const auto count = [&](T carry, T) {
      Assign(calls, calls + 1);
      return std::pair(carry, std::tuple());
    };
    Scan(count, x, 2);
    return norm(x, phase);
  }
};

struct Calling {
  nn::BatchNorm norm;
  std::function<Tensor(T)> f;
  TAPEFLOW_FIELDS(norm, f);
  Tensor operator()(T x) const { return f(x); }
};

TEST_CASE("A frozen layer keeps its state in training", "[nn]") {
  using Block = nn::Frozen<CountingBlock>;
  const Block block;
  const Tensor log = Variable(Scalar(0.0));
  const Tensor x = Wave(0, {4, 3});
  const auto loss = [&](const Block& at) {
    return Sum(at(x, Phase::kTraining, log));
  };
  const Tensor expected = Sum(block.value.norm(x, Phase::kEvaluation));
  CHECK_THAT(ValueAndGrad(loss)(block).first, IsCloseTo(expected));
  CHECK_THAT(Trace(loss)(block), IsCloseTo(expected));
  CHECK_THAT(block.value.calls, HasValues({0}));
  CHECK_THAT(block.value.norm.running_mean.value, HasValues({0, 0, 0}));
  CHECK_THAT(log, HasValues({2}));
  block.value(x, Phase::kTraining, log);
  CHECK_THAT(block.value.calls, HasValues({3}));

  const nn::BatchNorm& norm = block.value.norm;
  const auto traced =
      Trace([&](T batch) { return norm(batch, Phase::kTraining); });
  const nn::Frozen<Calling> frozen = {{norm, traced}};
  traced(x);
  CHECK_THAT(frozen(x), IsCloseTo(norm(x, Phase::kEvaluation)));

  const nn::Frozen dropout{nn::Dropout{1}};
  CHECK_THAT(dropout(Vec({1}), Phase::kTraining), HasValues({0}));
}

}  // namespace
}  // namespace tapeflow::testing::layers_test
