// The rest of the library, on tensors that are placed.

#include <sstream>
#include <vector>

#include "tapeflow/bridge/scalar_op.h"
#include "tests/distributed/parallel/two_components.h"
#include "tests/support/callable.h"
#include "tests/support/scratch.h"

namespace tapeflow::testing::placed_library_test {
namespace {

using Tensors = std::vector<Tensor>;

// `f` gives the host's values and gradients on a device and on each component,
// eagerly and traced.
void CheckAnywhere(const Callable<Tensor(const Tensor&)>& f) {
  const TwoComponents on;
  const Tensors x = {Vec({0.5, 1.5}), Vec({3, 2})};
  const auto both = [&](const Tensor& t) {
    const auto [value, slope] = ValueAndGrad(f)(t);
    return Concat(
        {Reshape(value, {1}), slope, Reshape(Jvp(f, t, t).second, {1})});
  };
  const auto check = [&](const auto& g) {
    CHECK_THAT(g(CopyTo(x[0], on.second)), IsCloseTo(both(x[0])));
    const Tensor y = g(Pack(x, on.both));
    for (int i = 0; i < 2; ++i)
      CHECK_THAT(on.Part(y, i), IsCloseTo(both(x[i])));
    const DeviceScope scope(on.both);
    CHECK_THAT(on.Part(g(Pack(x, on.both)), 1), IsCloseTo(on.Part(y, 1)));
  };
  check(both);
  check(Trace(both, {.compare_with_eager = true}));
}

TEST_CASE("Each component takes its own branch and steps", "[threads]") {
  CheckAnywhere([](const Tensor& x) {
    return Cond(
        Sum(x) > 3, [&] { return Sum(x * x); }, [&] { return Sum(Sin(x)); });
  });
  CheckAnywhere([](const Tensor& x) {
    return Sum(While([](const Tensor& t) { return Sum(t) < 12; },
                     [&](const Tensor& t) { return t * 1.5 + x; }, x,
                     {.max_iterations = 8}));
  });
  CheckAnywhere([](const Tensor& x) {
    const auto step = [](const Tensor& s, const Tensor& t) {
      return std::pair(Sin(s) * t, s);
    };
    return Scan(Checkpoint(step), Scalar(1.0), x).first;
  });
}

TEST_CASE("A user's ops and rules run on any device", "[threads]") {
  CheckAnywhere(CustomGradient([](const Tensor& x) {
    return std::pair(Sum(Sin(x)),
                     [x](const Tensor& dy) { return dy * Cos(x); });
  }));
  const auto cube = ElementwiseOp([](const auto& x) { return x * x * x; });
  CheckAnywhere([&](const Tensor& x) { return Sum(cube(x)); });
}

TEST_CASE("Solvers run on any device", "[threads]") {
  CheckAnywhere([](const Tensor& p) {
    const auto f = [](const Tensor& x, const Tensor& q) { return x * x - q; };
    return Sum(FindRoot(f, Vec({1, 1}), p));
  });
  CheckAnywhere([](const Tensor& k) {
    const auto f = [](const Tensor&, const Tensor& y, const Tensor& q) {
      return -q * y;
    };
    return Sum(Integrate(f, k, Vec({0, 0.05}), k));
  });
  const TwoComponents on;
  for (const Device& device : {on.second, Device(on.both)}) {
    const Tensor target = CopyTo(Vec({1, 2}), device);
    const auto residuals = [&](const Tensor& x) { return x - target; };
    const auto loss = [&](const Tensor& x) {
      return SquaredNorm(residuals(x));
    };
    for (const Tensor& x :
         {optim::Lbfgs(loss, target * 0).x,
          optim::LevenbergMarquardt(residuals, target * 0).x}) {
      CHECK_THAT(x, HasValues({1, 2}, 1e-6));
      CHECK(x.device() == device);
    }
  }
}

TEST_CASE("A placed generator draws what the host's does", "[threads]") {
  const TwoComponents on;
  const auto draw = [](const Generator& g) {
    return RandomNormal({4}, {.generator = &g});
  };
  for (const Device& device : {on.second, Device(on.both)}) {
    const Generator on_host(5);
    Generator placed(5);
    placed.state = Variable(CopyTo(placed.state, device));
    CHECK(draw(placed).device() == device);
    draw(on_host);
    CHECK_THAT(Trace(draw)(placed), IsCloseTo(draw(on_host)));
    const auto twice =
        Vmap([&](const Tensor& x, const Generator& g) { return x * draw(g); },
             {.in_axes = {0, kUnmapped}});
    CHECK_THAT(twice(Ones({2}), placed), IsCloseTo(twice(Ones({2}), on_host)));
  }
}

TEST_CASE("A parallel device's generator has a stream for each component") {
  const TwoComponents on;
  const ParallelDevice outer({on.both, on.first});
  const Generator generator = outer.MakeGenerator(1);
  const Generator alone(1);
  const Tensor ones =
      Pack({on.Of(Ones({64}), Ones({64})), Ones({GENERATE(64, 65)})}, outer);
  const Tensors y = Unpack(Dropout(ones, 0.5, {&generator}), outer);
  CHECK_THAT(on.Part(y[0], 0), IsCloseTo(Dropout(Ones({64}), 0.5, {&alone})));
  CHECK(Values(on.Part(y[0], 1)) != Values(on.Part(y[0], 0)));
  CHECK(Values(Slice(y[1], 0, 0, 64)) != Values(on.Part(y[0], 0)));
  CHECK(Values(Slice(y[1], 0, 0, 64)) != Values(on.Part(y[0], 1)));
}

TEST_CASE("Layers that are made in a scope live there", "[threads]") {
  const TwoComponents on;
  const auto run = [](const Device& device) {
    const DeviceScope scope(device);
    SetSeed(3);
    const nn::Lstm lstm(2, 4);
    const nn::MultiHeadAttention attention(4, 2);
    CHECK(lstm.bias.device() == device);
    const auto f = [&](const Tensor& x) {
      return Sum(Dropout(attention(lstm(x).outputs), 0.25));
    };
    return Trace(Grad(f))(RandomNormal({2, 3, 2}));
  };
  const Tensor expected = run(Device());
  CHECK_THAT(run(on.second), IsCloseTo(expected, 1e-4, 1e-6));
  // The other component has a dropout mask of its own.
  CHECK_THAT(on.Part(run(on.both), 0), IsCloseTo(expected, 1e-4, 1e-6));
}

TEST_CASE("A checkpoint is restored to the devices of its tree") {
  const TwoComponents on;
  const Scratch scratch;
  const std::string path = scratch.folder() + "/state.safetensors";
  const auto tree_of = [&](double value) {
    return Tensors{Variable(CopyTo(Vec({value}), on.both)),
                   CopyTo(Vec({value}), on.both),
                   Variable(CopyTo(Vec({value}), on.first)),
                   CopyTo(Vec({value}), on.second)};
  };
  SaveAll(path, tree_of(7));
  const Tensors differing = {on.both.DeviceIds()};
  CHECK_THROWS_MATCHES(SaveAll(path, differing), Error, ErrorSays({"Unpack"}));
  Tensors tree = tree_of(0);
  const DeviceScope scope(on.both);
  LoadInto(path, tree);
  for (size_t i = 0; i < tree.size(); ++i) {
    CHECK(tree[i].item<double>() == 7);
    CHECK(tree[i].device() == (i < 2    ? on.both
                               : i == 2 ? on.first
                                        : on.second));
  }
}

TEST_CASE("Tools for looking at a program see into components", "[threads]") {
  const TwoComponents on;
  const Tensor x = on.both.Scalars({1.0, -1.0});
  std::ostringstream text;
  text << x * x;
  CHECK(text.str() == "Tensor(1, shape=[], dtype=float64)");
  CHECK_THAT(FromDLPack(ToDLPack(x * x)), HasValues({1}));
  CHECK_THROWS_MATCHES(text << x, Error, ErrorSays({"Unpack"}));

  const auto f = [&](const Tensors& in) { return in[0] * x; };
  CHECK(InferTypes(f, {{DType::kFloat64, {kUnknownDim}}})[0].shape ==
        Shape({kUnknownDim}));
  const Model model = [](std::span<const Tensor> in) {
    return Tensors{Exp(in[0])};
  };
  for (const Mode mode : {Mode::kEager, Mode::kTraced})
    CHECK_THAT(on.Part(RunModel(model, {x}, mode)->at(0), 1),
               IsCloseTo(Exp(Scalar(-1.0))));

  Profiler profiler;
  Exp(x);
  profiler.Stop();
  REQUIRE(profiler.ops().size() == 1);
  CHECK(profiler.ops()[0].calls == 2);

  CheckNumerics(true);
  CHECK_THROWS_MATCHES(Log(x), Error, ErrorSays({"Log", "NaN", "CPU:1"}));
  CHECK_THROWS_MATCHES(Trace([](const Tensor& t) { return Log(t); })(x), Error,
                       ErrorSays({"Log", "NaN", "CPU:1"}));
  CheckNumerics(false);
}

}  // namespace
}  // namespace tapeflow::testing::placed_library_test
