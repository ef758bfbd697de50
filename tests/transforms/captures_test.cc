// What a function captures may change, or be differentiated. Either must give
// the right value or an error.

#include <atomic>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::captures_test {
namespace {

using T = const Tensor&;
using Function = std::function<Tensor(T)>;

TraceOptions Quietly(bool recheck = true) {
  return {.on_warning = [](const std::string&) {}, .recheck = recheck};
}

// Each is `f`, by way of a body or another trace.
std::vector<Function> Wrapped(const Function& f) {
  return {f, Trace(f), Checkpoint(f), [f](T x) {
            return Scan([&](T y, T) { return std::pair(f(y), y); }, x, 1).first;
          }};
}

TEST_CASE("E96: a changed number is an error from the next check on",
          "[captures]") {
  double rate = 0;
  const Tensor one = Scalar(1.0);
  for (const Function& body : Wrapped([&](T x) { return x * rate; })) {
    rate = 2;
    const auto f = Trace(body);
    for (int call = 1; call <= 3; ++call) CHECK_THAT(f(one), HasValues({2}));
    rate = 5;
    for (int call = 4; call <= 6; ++call)
      CHECK_REFUSED(f(one), "captures has changed", "argument");
    CHECK_REFUSED(f.GraphFor(one), "captures has changed");
    rate = 2;
    CHECK_THAT(f(one), HasValues({2}));
  }
}

TEST_CASE("A check sees the numbers of a result, and other variables",
          "[captures]") {
  int choice = 0;
  const std::vector<Tensor> twins = {Variable(Scalar(1.0)),
                                     Variable(Scalar(1.0))};
  const auto number = Trace([&](T x) { return std::pair(x, choice); });
  const auto assign = Trace([&] { Assign(twins[choice], 3); });
  number(twins[0] + 0);
  assign();
  choice = 1;
  CHECK_REFUSED(number(twins[0] + 0), "captures has changed");
  CHECK_REFUSED(assign(), "captures has changed");
  CHECK_THAT(twins[1], HasValues({1}));
}

TEST_CASE("Checks come at powers of two, and have no effects", "[captures]") {
  const bool recheck = GENERATE(false, true);
  const Generator generator(3);
  const Generator twin(3);
  const Tensor count = Variable(Scalar(0.0));
  int call = 0;
  std::vector<int> traced_at;
  const auto f = Trace(
      [&] {
        traced_at.push_back(call);
        Assign(count, count + 1);
        return RandomUniform({2}, {.generator = &generator});
      },
      Quietly(recheck));
  for (call = 1; call <= 20; ++call)
    CHECK_THAT(f(), IsCloseTo(RandomUniform({2}, {.generator = &twin}), 0));
  CHECK(traced_at == (recheck ? std::vector{1, 2, 4, 8, 16} : std::vector{1}));
  CHECK_THAT(count, HasValues({20}));
  CHECK(f.num_traces() == 1);
}

TEST_CASE("Copies of a captured tensor do not hide its rebinding",
          "[captures]") {
  Tensor w = Scalar(1.0);
  const auto f = Trace([&](T x) { return x * w; }, Quietly(true));
  std::vector<Tensor> history;
  for (int call = 0; call < 20; ++call) {
    history.push_back(w);
    f(Scalar(1.0));
  }
  w = Scalar(2.0);
  CHECK_THAT(f(Scalar(1.0)), HasValues({2}));
}

TEST_CASE("A loop can carry a gradient that has numbers", "[captures]") {
  using Model = std::pair<Tensor, double>;
  const auto last_gradient = [](T w) {
    const auto step = [&](const Model&, T) {
      const auto loss = [](const Model& m) { return m.first * m.second; };
      return std::pair(Grad(loss)(Model(w, 3)), std::tuple());
    };
    return Scan(step, Model(w, 3), 2).first.first;
  };
  CHECK_THAT(Trace(last_gradient)(Scalar(1.0)), HasValues({3}));
}

TEST_CASE("A traced function follows a rebound tensor at once", "[captures]") {
  const bool recheck = GENERATE(false, true);
  auto w = std::make_unique<Tensor>(Scalar(1.0));
  std::vector<Function> all;
  // Used as it is, and only through a constant that is computed from it.
  for (const Function& f : {Function([&](T x) { return x * *w; }),
                            Function([&](T x) { return x * (*w + 0); })}) {
    for (const Function& body : Wrapped(f))
      all.emplace_back(Trace(body, Quietly(recheck)));
  }
  std::mt19937 random(1);
  std::vector<Tensor> history;
  double value = 1;
  for (int step = 0; step < 40; ++step) {
    const auto change = random() % 8;
    CAPTURE(step, change);
    if (change == 3 && !recheck) continue;
    if (change < 4) ++value;
    if (change == 0) history.push_back(*w);
    if (change <= 1) *w = Scalar(value);
    if (change == 2) *w = Variable(Scalar(value));
    if (change == 3) w = std::make_unique<Tensor>(Scalar(value));
    for (const Function& f : all)
      REQUIRE_THAT(f(Scalar(1.0)), HasValues({value}));
  }
}

TEST_CASE("A traced function follows a tensor whose value it reads",
          "[captures]") {
  Tensor w = Scalar(2.0);
  const auto f = Trace([&](T x) { return x * w.item<double>(); });
  for (int call = 1; call <= 2; ++call) f(Scalar(1.0));
  w = Scalar(5.0);
  CHECK_THAT(f(Scalar(1.0)), HasValues({5}));
}

TEST_CASE("Copies of a captured tensor cost only a few traces", "[captures]") {
  const Tensor w = Variable(Scalar(2.0));
  int traces = 0;
  const auto f = Trace([&](T x) {
    ++traces;
    return x * w;
  });
  for (int call = 0; call < 500; ++call) {
    const std::vector<Tensor> copies(call % 3, w);
    f(Grad(Square)(w));
  }
  CHECK(traces < 60);
  CHECK(f.num_traces() == 1);
}

TEST_CASE("Compiling does not pass for the rebinding of a constant",
          "[captures]") {
  const auto root = [](T y) {
    return While([&](T x) { return Abs(x * x - y) > 1e-9; },
                 [&](T x) { return 0.5 * (x + y / x); }, y,
                 {.max_iterations = 100});
  };
  const auto f = Trace(Grad([&](T y) { return Sum(Vmap(root)(y)); }));
  f.GraphFor(Vec({2, 3})).Optimized();
  for (int call = 0; call < 20; ++call) f(Vec({2, 3}));
  CHECK(f.num_traces() == 1);
}

TEST_CASE("Threads check a traced function one at a time",
          "[captures][threads]") {
  const Tensor w = Vec({1, 2});
  double rate = 3;
  int traces = 0;
  const auto f = Trace([&](T x) {
    ++traces;
    return Sum(x * w) * rate;
  });
  f(w);
  std::atomic<int> right = 0;
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 100; ++i) right += f(Vec({1, 1})).item<double>() == 9;
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(right == 400);
  CHECK(traces < 100);
}

TEST_CASE("A tape sees every copy of a variable that it watches",
          "[captures]") {
  const Tensor copy = Variable(Scalar(3.0));
  const Function times = [copy](T x) { return x * copy; };
  const auto cached = Trace(times);
  const auto square = Trace([](T v) { return v * v; });
  const Tensor three = Scalar(3.0);
  cached(three);
  std::vector<Function> all = Wrapped(times);
  all.insert(all.end(), {cached, [&](T) { return square(copy) / 2; },
                         [&](T x) { return Vmap(times)(ExpandDims(x, 0)); },
                         [&](T x) { return Grad(Square)(copy) * x / 2; }});
  for (size_t i = 0; i < all.size(); ++i) {
    CAPTURE(i);
    Tensor w = copy;
    Tape tape({.persistent = true});
    tape.Watch(w);
    const Tensor y = w + all[i](three);
    CHECK_THAT(tape.Gradient(y, w), HasValues({4}));
    CHECK_THAT(tape.Gradient(y, copy), HasValues({4}));
  }

  Tensor a = copy;
  Tensor b = copy;
  Tape outer;
  outer.Watch(a);
  Tape inner;
  inner.Watch(b);
  const Tensor slope = inner.Gradient(a * b * copy, b);
  CHECK_THAT(slope, HasValues({27}));
  CHECK_THAT(outer.Gradient(slope, a), HasValues({18}));
}

// The sum of `f` with `factor` at 2 and at 5.
Function AtTwoFactors(const Function& f, double& factor) {
  return [f, &factor](T x) {
    factor = 2;
    const Tensor first = f(x);
    factor = 5;
    return first + f(x);
  };
}

TEST_CASE("A custom gradient never uses a later value of a capture",
          "[captures]") {
  double factor = 0;
  const Function in_pullback = CustomGradient([&](T x) {
    return std::pair(x, [now = factor](T dy) { return dy * now; });
  });
  const Function by_reference = CustomGradient([&](T x) {
    return std::pair(x * factor, [&](T dy) { return dy * factor; });
  });
  const Function forward = CustomJvp([&](T x) {
    return std::pair(x * factor, [now = factor](T dx) { return dx * now; });
  });
  const Function reads_values = CustomGradient([&](T x) {
    const double now = factor * x.item<double>();
    return std::pair(Scalar(now), [now](T dy) { return dy * now; });
  });
  const Tensor x = Scalar(1.0);
  CHECK_THAT(Grad(AtTwoFactors(in_pullback, factor))(x), HasValues({7}));
  for (const Function& f : {by_reference, forward, reads_values}) {
    const Function sum = AtTwoFactors(f, factor);
    CHECK_THAT(Jvp(sum, x, x).second, HasValues({7}));
    CHECK_REFUSED(Grad(sum)(x), "captures has changed");
    CHECK_REFUSED(Grad(Grad(sum))(x), "captures has changed");
  }
  const Function sum = AtTwoFactors(in_pullback, factor);
  for (const Function& f : Wrapped(sum))
    CHECK_REFUSED(Trace(Grad(f))(x), "captures has changed");
  CHECK_REFUSED(Vjp(Vmap(sum), Vec({1})).second(Vec({1})), "has changed");
  CHECK_REFUSED(Vmap(Grad(sum))(Vec({1})), "has changed");
  CHECK_THAT(Grad(AtTwoFactors(Checkpoint([&](T v) { return v * factor; }),
                               factor))(x),
             HasValues({7}));
}

TEST_CASE("A traced pullback follows a rebound tensor", "[captures]") {
  Tensor k = Scalar(2.0);
  const Function slope = Grad(Trace(CustomGradient(
      [&](T x) { return std::pair(x + 0, [&](T dy) { return dy * k; }); })));
  for (int call = 0; call < 2; ++call) CHECK_THAT(slope(k + 0), HasValues({2}));
  k = Scalar(5.0);
  CHECK_THAT(slope(k + 0), HasValues({5}));
}

TEST_CASE("A stand-in reaches a variable that only a pullback reads",
          "[captures]") {
  const Tensor k = Variable(Scalar(2.0));
  const Function f = CustomGradient(
      [k](T x) { return std::pair(x + 0, [k](T dy) { return dy * k * k; }); });
  const Tensor x = Scalar(1.0);
  const auto slope_by_stand_in = [&](const Function& saved) -> Function {
    SaveFunction("mem://stand-in", Trace(saved).GraphFor(x));
    return [&x, loaded = LoadFunction("mem://stand-in")](T stand_in) {
      return Grad([&](T v) { return loaded.CallWith({stand_in}, {v})[0]; })(x);
    };
  };
  const Function slope = slope_by_stand_in(f);
  CHECK_THAT(slope(Scalar(5.0)), HasValues({25}));
  CHECK_THAT(slope(Scalar(3.0)), HasValues({9}));
  CHECK_THAT(Grad(slope)(Scalar(5.0)), HasValues({10}));
  CHECK_REFUSED(slope_by_stand_in(Checkpoint(f))(x), "CallWith", "Checkpoint");
}

TEST_CASE("Inferred types allow for a branch on a large size", "[captures]") {
  using Tensors = std::vector<Tensor>;
  const TensorSpec rows = {DType::kFloat32, {kUnknownDim, 3}};
  for (const int64_t limit : {100, 1000, 50'000'000}) {
    const auto f = [&](const Tensors& x) {
      return Zeros({Concat(x, 1).shape()[0] > limit ? 8 : 4, 2});
    };
    CHECK(InferTypes(f, {rows, rows})[0].shape == Shape{kUnknownDim, 2});
  }
  // The trials stop before its constant outgrows memory.
  const auto costly = [](const Tensors& x) {
    return Sum(Exp(Eye(x[0].shape()[0]))) + Sum(x[0], {0});
  };
  CHECK(InferTypes(costly, {rows})[0].shape == Shape{3});
}

TEST_CASE("An optimised graph exports as the traced one does", "[captures]") {
  const TracedGraph graph = Trace(Grad([](T x) {
                              return Sum(Tanh(Roll(x, 1, 0)) * x);
                            })).GraphFor(Ones({4}));
  CHECK(ExportC(graph.Optimized()) == ExportC(graph));
}

struct Scaled {
  Tensor w;
  double scale;
  TAPEFLOW_FIELDS(w, scale);
};

TEST_CASE("A listed number has NaN for its derivative", "[captures]") {
  const auto f = [](const Scaled& s) { return s.w * s.scale; };
  Scaled at = {Scalar(3.0), 7};
  const Scaled gradient = Grad(f)(at);
  CHECK_THAT(gradient.w, HasValues({7}));
  CHECK(std::isnan(gradient.scale));
  CHECK(std::isnan(Vjp(f, at).second(at.w).scale));
  CHECK(std::isnan(Jacobian(f)(at).scale));
  CHECK(MapTree([](T g, T w) { return w - g; }, gradient, at).scale == 7);
  CHECK_THAT(Jvp(f, at, gradient).second, HasValues({49}));
  CHECK_REFUSED(Jvp(f, at, Scaled{at.w, 1}), "'scale'", "Tensor");
  Tape tape;
  tape.Watch(at);
  CHECK(std::isnan(tape.Gradient(f(at), at).scale));
}

// Its size is one that padding could explain.
struct Omitting {
  explicit Omitting(Tensor value) : listed(value), omitted(std::move(value)) {}

  Tensor listed;
  int32_t rows = 1, columns = 1;
  Tensor omitted;
  TAPEFLOW_FIELDS(listed, rows, columns);
};

TEST_CASE("A tensor that its struct does not list is refused", "[captures]") {
  CHECK_REFUSED(Variable(Omitting(Scalar(1.0))), "TAPEFLOW_FIELDS", "omits");
}

}  // namespace
}  // namespace tapeflow::testing::captures_test
