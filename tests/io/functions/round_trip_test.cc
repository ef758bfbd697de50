#include <tapeflow/tapeflow.h>

#include <cmath>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::round_trip_test {
namespace {

using Tensors = std::vector<Tensor>;
using Unary = Callable<Tensor(const Tensor&)>;
using Flat = Callable<Tensors(const Tensors&)>;

LoadedFunction Reloaded(const TracedGraph& graph) {
  const Scratch scratch;
  SaveFunction(scratch.file(), graph);
  return LoadFunction(scratch.file());
}

LoadedFunction Reloaded(const Flat& f, const Tensors& inputs) {
  return Reloaded(Trace(f).GraphFor(inputs));
}

Unary AsUnary(const LoadedFunction& loaded) {
  return [loaded](const Tensor& x) { return loaded({x})[0]; };
}

Unary Reloaded(const Unary& f, const Tensor& x) {
  return AsUnary(Reloaded(Trace(f).GraphFor(x)));
}

Unary Slope(const Unary& f) {
  return Grad(Unary([f](const Tensor& x) { return Sum(f(x)); }));
}

// Its pullback is twice the true one, so that losing the rule shows.
Tensor SteepCube(const Tensor& x) {
  return CustomGradient([](const Tensor& v) {
    return std::pair(v * v * v,
                     [v](const Tensor& dy) { return 6 * v * v * dy; });
  })(x);
}

Tensor OwnDerivative(const Tensor& x) {
  return CustomGradient([](const Tensor& v) {
    return std::pair(Exp(v),
                     [v](const Tensor& dy) { return OwnDerivative(v) * dy; });
  })(x);
}

Tensor Loops(const Tensor& x) {
  const auto step = [&](const Tensor& h, const Tensor& row) {
    const Tensor next = Cond(
        row > 0, [&] { return Sin(h * row); },
        [&] { return SteepCube(h) + Sum(x); });
    return std::pair(next, next);
  };
  return While([](const Tensor& z) { return Sum(Abs(z)) < 20; },
               [](const Tensor& z) { return z * 2 + Tanh(z); },
               Scan(step, Scalar(0.5), x).second, {.max_iterations = 8});
}

TEST_CASE("A loaded function acts as its source under every transform") {
  const Tensor x = Vec({0.3, -0.7, 1.1});
  const Tensor table = Constant<double>({1, 2, 3, 4, 5, 7}, {2, 3});
  const Unary smooth = [&](const Tensor& v) {
    return LogSoftmax(MatMul(Transpose(table), Tanh(MatMul(table, v) / 9)));
  };
  const Unary pushed = CustomJvp([](const Tensor& v) {
    return std::pair(Sin(v), [v](const Tensor& dv) { return Exp(v) * dv; });
  });
  const std::vector<Unary> functions = {
      smooth,
      Slope(smooth),
      SteepCube,
      pushed,
      Loops,
      Checkpoint(smooth),
      Vmap(Unary(SteepCube)),
      [](const Tensor& v) { return Sort(v) * Det(Diag(v) + 2); }};
  const size_t which = GENERATE_REF(range(size_t{0}, functions.size()));
  CAPTURE(which);
  const Unary& source = functions[which];
  const Unary loaded = Reloaded(source, x);
  const auto same = [](const Tensor& expected) {
    return IsCloseTo(expected, 1e-10, 1e-12);
  };

  CHECK_THAT(loaded(x), same(source(x)));
  CHECK_THAT(Slope(loaded)(x), same(Slope(source)(x)));
  CHECK_THAT(Slope(Slope(loaded))(x), same(Slope(Slope(source))(x)));
  CHECK_THAT(Jvp(loaded, x, x).second, same(Jvp(source, x, x).second));
  CHECK_THAT(Vmap(Slope(loaded))(table / 9),
             same(Vmap(Slope(source))(table / 9)));
  CHECK_THAT(Trace(Slope(loaded))(x), same(Slope(source)(x)));
  CHECK_THAT(Slope(Reloaded(loaded, x))(x), same(Slope(source)(x)));
}

TEST_CASE("A pullback that calls its own function is saved to order 6") {
  const Tensor x = Scalar(0.5);
  Unary derivative = Reloaded(OwnDerivative, x);
  CHECK_THAT(Slope(Reloaded(Slope(derivative), x))(x),
             HasValues({std::exp(0.5)}));
  for (int order = 1; order <= 6; ++order) derivative = Slope(derivative);
  CHECK_THAT(derivative(x), HasValues({std::exp(0.5)}));
  CHECK_THROWS_MATCHES(Slope(derivative)(x), Error,
                       ErrorSays({"CustomGradient", "6 deep"}));
}

TEST_CASE("A saved rule keeps its draws and its zero gradients") {
  const Generator generator(3);
  const auto noisy = CustomGradient([&](const Tensor& a, const Tensor& b) {
    const Tensor noise = RandomNormal({2}, {DType::kFloat64, &generator});
    return std::pair(a * b * noise, [noise](const Tensor& dy) {
      return std::tuple(Tensor(), dy * noise);
    });
  });
  const Tensor ones = Vec({1, 1});
  const auto [noise, slope] = Jvp(
      Reloaded([&](const Tensor& x) { return noisy(x, x); }, ones), ones, ones);
  CHECK_THAT(slope, IsCloseTo(noise));
}

TEST_CASE("A loaded training step goes on as its source does") {
  const Tensor w = Variable(Vec({1, -2}));
  const optim::Adam adam(w, {.learning_rate = 0.1});
  const Generator generator(5);
  const Flat step = [&, alias = w](const Tensors& in) -> Tensors {
    const Tensor target =
        in[0] + RandomNormal({2}, {DType::kFloat64, &generator});
    adam.Step(Slope([&](const Tensor& v) { return Square(v - target); })(w));
    return {alias + 0};
  };
  const Tensors in = {Vec({3, 4})};
  const auto traced = Trace(step);
  traced(in);
  const LoadedFunction loaded = Reloaded(traced.GraphFor(in).Optimized());
  // The generator, w, the two moments, the rate and the count of steps.
  CHECK(loaded.variables().size() == 6);
  for (int i = 0; i < 3; ++i)
    CHECK_THAT(loaded(in)[0], IsCloseTo(traced(in)[0]));
  const LoadedFunction again = Reloaded(loaded.graph());
  CHECK_THAT(again(in)[0], IsCloseTo(traced(in)[0]));
}

TEST_CASE("A loaded function is differentiated by its variables") {
  const Tensor w = Variable(Vec({2, 3}));
  const Tensor calls = Variable(Scalar(int64_t{0}));
  const Tensors in = {Vec({5, 7})};
  const LoadedFunction loaded = Reloaded(
      [&](const Tensors& x) -> Tensors {
        const Tensor loss = Sum(w * w * x[0]);
        Assign(calls, calls + 1);
        return {loss};
      },
      in);
  const Tensors& variables = loaded.variables();
  REQUIRE(variables.size() == 2);
  const Unary loss = [&](const Tensor& v) {
    return loaded.CallWith({v, Tensor()}, in)[0];
  };
  CHECK_THAT(loaded(in)[0], HasValues({83}));
  CHECK_THAT(Slope(loss)(variables[0]), HasValues({20, 42}));
  CHECK_THAT(Slope(Slope(loss))(Vec({1, 1})), HasValues({10, 14}));
  Assign(variables[0], 1);
  CHECK_THAT(loaded(in)[0], HasValues({12}));
  CHECK_THAT(variables[1], HasValues({4}));
  CHECK_THAT(calls, HasValues({0}));

  CHECK_THROWS_MATCHES(loaded.CallWith({w}, in), Error,
                       ErrorSays({"2 variables, got 1"}));
  CHECK_THROWS_MATCHES(loss(Vec({1})), Error,
                       ErrorSays({"variable 0", "float64[1]", "float64[2]"}));
  CHECK_THROWS_MATCHES(loaded.CallWith({w, Scalar(int64_t{0})}, in), Error,
                       ErrorSays({"Assign", "needs a variable"}));
}

TEST_CASE("A loaded function checks its inputs, and assigns variable ones") {
  const Tensor total = Variable(Vec({1, 2}));
  const LoadedFunction add = Reloaded(
      [](const Tensors& in) -> Tensors {
        Assign(in[0], in[0] + in[1]);
        return {in[1]};
      },
      {total, Vec({0, 0})});
  CHECK(add.input_types() == std::vector{total.type(), total.type()});
  CHECK_THAT(add({total, total})[0], HasValues({1, 2}));
  CHECK_THAT(total, HasValues({2, 4}));
  CHECK_THROWS_MATCHES(add({total}), Error, ErrorSays({"2 inputs, got 1"}));
  CHECK_THROWS_MATCHES(add({total, Ones({2})}), Error,
                       ErrorSays({"input 1", "float32[2]", "float64[2]"}));
  CHECK_THROWS_MATCHES(add({total, Tensor()}), Error,
                       ErrorSays({"input 1 is undefined"}));
  CHECK_THROWS_MATCHES(add({Vec({1, 2}), total}), Error,
                       ErrorSays({"needs a variable"}));
}

TEST_CASE("Constants of every dtype and layout are saved") {
  Tensors constants = {Zeros({0, 3}), Transpose(Reshape(Arange(6), {2, 3})),
                       BroadcastTo(Scalar(NAN), {2})};
  for (const DType dtype :
       {DType::kBool, DType::kUInt8, DType::kInt32, DType::kFloat64})
    constants.push_back(Cast(Arange(3), dtype));
  const Tensors loaded =
      Reloaded([&](const Tensors&) { return constants; }, Tensors())({});
  REQUIRE(loaded.size() == constants.size());
  for (size_t i = 0; i < loaded.size(); ++i)
    CHECK_THAT(loaded[i], IsCloseTo(constants[i], 0));
}

TEST_CASE("What cannot be saved is refused") {
  const Tensor x = Scalar(1.0);
  const Unary reads_dy = CustomGradient([](const Tensor& v) {
    return std::pair(v + 1,
                     [](const Tensor& dy) { return dy * dy.item<double>(); });
  });
  CHECK_THROWS_MATCHES(Reloaded(reads_dy, x), Error,
                       ErrorSays({"SaveFunction", "pullback", "item"}));
  const Unary captures = [&](const Tensor& v) {
    const Unary scaled = CustomGradient([&](const Tensor& u) {
      return std::pair(u + 1, [&](const Tensor& dy) { return dy * v; });
    });
    return Reloaded(scaled, x)(x);
  };
  CHECK_THROWS_MATCHES(Slope(captures)(x), Error,
                       ErrorSays({"SaveFunction", "as an argument"}));

  Unary nested = [](const Tensor& v) { return -v; };
  for (int depth = 0; depth < 64; ++depth) nested = Unary(Checkpoint(nested));
  CHECK_THAT(Reloaded(nested, x)(x), HasValues({-1}));
  CHECK_THROWS_MATCHES(Reloaded(Unary(Checkpoint(nested)), x), Error,
                       ErrorSays({"more than 64 deep"}));
}

}  // namespace
}  // namespace tapeflow::testing::round_trip_test
