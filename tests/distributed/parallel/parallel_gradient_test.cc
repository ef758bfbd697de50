// Transforms through Pack and Unpack, and on components that differ in shape.

#include <vector>

#include "tests/distributed/parallel/two_components.h"
#include "tests/support/callable.h"

namespace tapeflow::testing::parallel_gradient_test {
namespace {

using Tensors = std::vector<Tensor>;
using Function = Callable<Tensor(const Tensor&)>;

Tensor Wave(const Tensor& x, const Tensor& w) { return Sum(Sin(x * w)); }

// The derivatives of `f` in every mode, and to second order.
void CheckSameDerivatives(const Function& f, const Function& on_host) {
  const Tensor x = Vec({0.3, -0.7, 1.1, 0.5});
  const Tensor batch = Stack({x, 2 * x});
  const auto all = [&](const Function& g) {
    const auto twice = [&](const Tensor& t) { return Sum(Square(Grad(g)(t))); };
    return Tensors{
        g(x),
        Grad(g)(x),
        Jvp(g, x, Cos(x)).second,
        Grad(twice)(x),
        Jvp(Grad(g), x, Cos(x)).second,
        Grad([&](const Tensor& t) { return Jvp(g, t, t).second; })(x),
        Hessian(g)(x),
        Vmap(Grad(g))(batch),
        Trace(Grad(twice))(x),
        Grad(Trace(g))(x),
        Trace(Vmap(g))(batch)};
  };
  const Tensors expected = all(on_host);
  const Tensors actual = all(f);
  for (size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    CHECK_THAT(actual[i], IsCloseTo(expected[i], 1e-10, 1e-12));
  }
}

TEST_CASE("Every transform sees through Pack and Unpack", "[threads]") {
  const TwoComponents on;
  const int64_t cut = GENERATE(2, 3);  // 3 makes the components ragged.
  const auto head = [&](const Tensor& x) { return Slice(x, 0, 0, cut); };
  const auto tail = [&](const Tensor& x) { return Slice(x, 0, cut, 4); };
  const auto home = [](const Tensor& x) { return CopyTo(x, Device()); };
  CAPTURE(cut);
  SECTION("On one device") {
    CheckSameDerivatives(
        [&](const Tensor& x) {
          const Tensors y = Unpack(
              Wave(on.Of(head(x), tail(x)), CopyTo(Mean(x), on.both)), on.both);
          return home(y[0]) * home(y[1]);
        },
        [&](const Tensor& x) {
          return Wave(head(x), Mean(x)) * Wave(tail(x), Mean(x));
        });
  }
  SECTION("On nested ones, with a constant and an unused component") {
    const ParallelDevice outer({on.both, on.both, on.second});
    CheckSameDerivatives(
        [&](const Tensor& x) {
          const Tensor packed = Pack(
              {on.Of(head(x), tail(x)), on.Of(tail(x), Vec({1, 2})), head(x)},
              outer);
          const Tensors y = Unpack(Sin(packed * CopyTo(Mean(x), outer)), outer);
          return home(Sum(on.Part(y[0], 1))) * home(Sum(y[2]));
        },
        [&](const Tensor& x) {
          return Wave(tail(x), Mean(x)) * Wave(head(x), Mean(x));
        });
  }
}

TEST_CASE("CopyTo sums a gradient, which otherwise has components") {
  const TwoComponents on;
  const Tensor x = on.Of(Vec({1, 2}), GENERATE(Vec({3, 4}), Vec({7})));
  const auto f = [&](const Tensor& w) { return Sum(w * x); };
  const Tensor each = Grad(f)(Scalar(1.0));
  CHECK_THAT(on.Part(each, 0), HasValues({3}));
  CHECK_THAT(on.Part(each, 1), HasValues({7}));
  CHECK_THAT(
      Grad([&](const Tensor& w) { return f(CopyTo(w, on.both)); })(Scalar(1.0)),
      HasValues({10}));
}

TEST_CASE("A gradient is never part sum and part components") {
  const TwoComponents on;
  const Tensor x = on.Of(Vec({1, 2}), GENERATE(Vec({3, 4}), Vec({7})));
  const auto in = [&](const Tensor& w) { return CopyTo(w, on.both); };
  const auto home = [](const Tensor& t) { return CopyTo(t, Device()); };
  const Function mixed[] = {
      [&](const Tensor& w) { return Sum(in(w)*x) + Sum(w * x); },
      [&](const Tensor& w) { return Sum(in(w)*x) + w * w; },
      [&](const Tensor& w) { return Sum(Checkpoint(in)(w) * x * w); },
      [&](const Tensor& w) { return home(on.Part(Sum(w * x), 0)) + w; }};
  const auto on_tape = [](const Function& f, Tensor w) {
    Tape tape;
    tape.Watch(w);
    return tape.Gradient(f(w), w);
  };
  const Tensor w = Scalar(2.0);
  for (const Function& f : mixed) {
    CAPTURE(&f - mixed);
    const auto refused = ErrorSays({"CopyTo for each use"});
    CHECK_THROWS_MATCHES(Grad(f)(w), Error, refused);
    CHECK_THROWS_MATCHES(Trace(Grad(f))(w), Error, refused);
    CHECK_THROWS_MATCHES(Grad(Trace(f))(w), Error, refused);
    CHECK_THROWS_MATCHES(on_tape(f, w), Error, refused);
  }
  const auto mended = [&](const Tensor& t) { return Sum(in(t)*x) + in(t * t); };
  CHECK_THAT(Grad(mended)(w), HasValues({18}));
  CHECK_THAT(Trace(Grad(mended))(w), HasValues({18}));
  CHECK_THAT(on_tape(mended, w), HasValues({18}));
}

TEST_CASE("A carry that a loop copies to the components gets their sum") {
  const TwoComponents on;
  const Tensor x = on.both.Scalars({2.0, 3.0});
  const auto f = [&](const Tensor& first) {
    const auto step = [&](const Tensor& carry, const Tensor& /*index*/) {
      return std::pair(CopyTo(carry, on.both) * x, std::tuple());
    };
    return Scan(step, first, 2).first;
  };
  CHECK_THAT(Grad(f)(Scalar(1.0)), HasValues({13}));
  CHECK_THAT(Trace(Grad(f))(Scalar(1.0)), HasValues({13}));
  CHECK_THAT(Grad(Trace(f))(Scalar(1.0)), HasValues({13}));
}

TEST_CASE("A ragged batch goes through a model and its gradient", "[threads]") {
  const TwoComponents on;
  struct Model {
    nn::Dense hidden{3, 4, {.dtype = DType::kFloat64}};
    nn::BatchNorm norm{4, {.dtype = DType::kFloat64}};
    nn::Dense output{4, 2, {.dtype = DType::kFloat64}};
    TAPEFLOW_FIELDS(hidden, norm, output);
  };
  const auto loss = [](const Model& m, const Tensor& x, const Tensor& labels) {
    const Tensor h = m.norm(m.hidden(x), nn::Phase::kTraining);
    return Mean(SoftmaxCrossEntropy(m.output(Tanh(h)), labels));
  };
  const Model model;
  const Model replicas = Variable(CopyTo(model, on.both));
  const Tensors x = {RandomNormal({3, 3}, {DType::kFloat64}),
                     RandomNormal({2, 3}, {DType::kFloat64})};
  const Tensors labels = {Constant<int64_t>({0, 1, 1}),
                          Constant<int64_t>({1, 0})};
  const Tensor batch = Pack(x, on.both);
  CHECK(batch.shape() == Shape({kUnknownDim, 3}));
  const auto f = ValueAndGrad(loss);
  const auto [value, gradient] =
      GENERATE(false, true) ? Trace(f)(replicas, batch, Pack(labels, on.both))
                            : f(replicas, batch, Pack(labels, on.both));
  for (int i = 0; i < 2; ++i) {
    const Model alone = Variable(model);
    const auto [want, slopes] = f(alone, x[i], labels[i]);
    CHECK_THAT(on.Part(value, i), IsCloseTo(want));
    CHECK_THAT(on.Part(gradient.hidden.weights, i),
               IsCloseTo(slopes.hidden.weights));
    CHECK_THAT(on.Part(gradient.output.bias, i), IsCloseTo(slopes.output.bias));
    CHECK_THAT(on.Part(replicas.norm.running_variance.value, i),
               IsCloseTo(alone.norm.running_variance.value));
  }
}

TEST_CASE("Transforms on components work inside a parallel scope") {
  const TwoComponents on;
  const Tensor a = Vec({1, 2});
  const Tensor b = Vec({3});
  const Tensor batch = Stack({a, a});
  const auto f = [&](const Tensor& t) { return Mean(Square(on.Of(t, b))); };
  const DeviceScope scope(on.both);
  CHECK_THAT(Grad(f)(a), HasValues({1, 2}));
  CHECK_THAT(on.Part(Jvp(f, a, a).second, 0), HasValues({5}));
  CHECK_THAT(on.Part(Vmap(f)(batch), 1), HasValues({9, 9}));
}

TEST_CASE("A tape seeds and zeroes ragged tensors") {
  const TwoComponents on;
  Tensor x = on.Of(Vec({1, 2}), Vec({3}));
  Tensor unused = x + 1;
  Tape tape;
  tape.Watch(x);
  tape.Watch(unused);
  const Tensors g = tape.Gradient(x * x, {x, unused});
  CHECK_THAT(on.Part(g[0], 0), HasValues({2, 4}));
  CHECK_THAT(on.Part(g[1], 1), HasValues({0}));
}

TEST_CASE("What needs one shape refuses ragged components") {
  const TwoComponents on;
  const Tensor x = on.Of(Vec({1, 2}), Vec({3}));
  const auto same = [](const Tensor& t) { return t; };
  const auto mean = [](const Tensor& t) { return Mean(t); };
  const auto step = [](const Tensor& sum, const Tensor& t) {
    return std::pair(sum + t, t);
  };
  const auto root = [](const Tensor& t, const Tensor& p) { return t - p; };
  const Callable<void()> calls[] = {
      [&] { x.ToVector<double>(); },
      [&] { Zeros(x.shape()); },
      [&] { BroadcastTo(x, x.shape()); },
      [&] { Unstack(x); },
      [&] { Vmap(same)(x); },
      [&] { Jacobian(same)(x); },
      [&] { Scan(step, Scalar(0.0), x); },
      [&] { Trace(mean).GraphFor(x); },
      [&] { Cond(on.both.DeviceIds() == 0, mean, mean, x); },
      [&] { nn::Batches(x, 1); },
      [&] { FindRoot(root, x, Scalar(1.0)); },
      [&] {
        std::ignore = optim::Lbfgs(mean, x, optim::Bounds{.upper = 1.0});
      }};
  for (const auto& call : calls) {
    CAPTURE(&call - calls);
    CHECK_THROWS_MATCHES(call(), Error, ErrorSays({"differ in shape"}));
  }
  CHECK_THAT(on.Part(Grad(Checkpoint(mean))(x), 0), HasValues({0.5, 0.5}));
  const auto scaled = Checkpoint([&](const Tensor& w) { return Mean(w * x); });
  CHECK_THAT(on.Part(Grad(scaled)(Scalar(1.0)), 0), HasValues({1.5}));
  CHECK_THAT(on.Part(Trace([&] { return Mean(x); })(), 0), HasValues({1.5}));
}

TEST_CASE("A cotangent on the host counts once for each component") {
  const TwoComponents on;
  const auto [copy, pullback] =
      Vjp([&](const Tensor& w) { return CopyTo(w, on.both); }, Vec({1, 2}));
  CHECK_THAT(pullback(Vec({1, 10})), HasValues({2, 20}));
}

}  // namespace
}  // namespace tapeflow::testing::parallel_gradient_test
