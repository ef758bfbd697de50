// Edge cases of nesting, tracing, tape state and custom gradients.

#include <cmath>
#include <exception>
#include <limits>
#include <thread>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases::transforms_test {
namespace {

using Function = Callable<Tensor(const Tensor&)>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Function Forward(const Function& f) {
  return [f](const Tensor& x) { return Jvp(f, x, OnesLike(x)).second; };
}
Function Reverse(const Function& f) { return Grad(f); }

TEST_CASE("E65, E66: nested derivatives stay apart", "[edge]") {
  for (const auto outer : {Forward, Reverse}) {
    for (const auto inner : {Forward, Reverse}) {
      CHECK_THAT(outer([&](const Tensor& x) {
                   return x * inner([&](const Tensor& y) { return x + y; })(
                                  Scalar(1.0));
                 })(Scalar(1.0)),
                 HasValues({1}));
      CHECK_THAT(outer([&](const Tensor& x) {
                   return x * inner([&](const Tensor& y) { return x * y; })(x);
                 })(Scalar(3.0)),
                 HasValues({6}));
    }
  }
}

TEST_CASE("E91-E94: tracing keeps the arithmetic as written", "[edge]") {
  const Tensor big = Scalar(800.0);
  CHECK_THAT(Trace([](const Tensor& x) { return Log(Exp(x)); })(big),
             HasValues({kInfinity}));
  CHECK(std::isnan(Trace([](const Tensor& x) { return Exp(x) * Exp(-x); })(big)
                       .item<double>()));
  CHECK_THAT(
      Trace([](const Tensor& x) { return (x + 1e17) - 1e17; })(Scalar(1.0)),
      HasValues({0}));
  CHECK(Values(Trace([](const Tensor& x) { return x / 10; })(Vec({3, 3}))) ==
        std::vector<double>{0.3, 0.3});
}

TEST_CASE("E95-E97: variables and draws are fresh, and no number is stale",
          "[edge]") {
  const Tensor w = Variable(Scalar(2.0));
  double c = 2;
  const Function f = Trace([&](const Tensor& x) { return x * w * c; });
  CHECK_THAT(f(Scalar(1.0)), HasValues({4}));
  Assign(w, 5);
  c = 7;
  CHECK_REFUSED(f(Scalar(1.0)), "captures has changed");
  c = 2;
  CHECK_THAT(f(Scalar(1.0)), HasValues({5 * 2}));
  const Function noisy =
      Trace([](const Tensor& x) { return x + RandomUniform({}); });
  CHECK(noisy(Zeros({})).item<float>() != noisy(Zeros({})).item<float>());
}

TEST_CASE("E98, E99: a trace replays no wrong branch or size", "[edge]") {
  CHECK_THROWS_MATCHES(
      Trace([](const Tensor& x) { return x > 0 ? x * x : -x; })(Scalar(2.0)),
      Error, ErrorSays({"traced", "Where"}));
  const Function mean =
      Trace([](const Tensor& x) { return Sum(x) / x.size(); });
  CHECK_THAT(mean(Vec({1, 3})), HasValues({2}));
  CHECK_THAT(mean(Vec({1, 2, 6})), HasValues({3}));
}

TEST_CASE("E100-E104: a tape uses what it recorded", "[edge]") {
  Tensor w = Variable(Vec({3, 3}));
  Tensor ignored = Vec({1, 1, 1});
  std::vector<double> buffer = {1, 2};
  Tensor square;
  {
    Tape tape({.persistent = true});
    tape.Watch(w);
    tape.Watch(ignored);
    square = w * w;
    const Tensor dot = Sum(w * Constant(buffer));
    Assign(w, 10);
    buffer[0] = buffer[1] = 9;
    CHECK_THAT(tape.Gradient(square, w), HasValues({6, 6}));
    CHECK_THAT(tape.Gradient(dot, w), HasValues({1, 2}));
    CHECK_THAT(tape.Gradient(dot, ignored), IsCloseTo(Vec({0, 0, 0})));
    CHECK_THROWS_MATCHES(tape.Gradient(dot, {w, Vec({1})}), Error,
                         ErrorSays({"source 1", "never watched"}));
  }
  Tape tape;
  tape.Watch(w);
  CHECK_THAT(tape.Gradient(w * square, w), HasValues({9, 9}));
}

TEST_CASE("E109: another thread cannot use a live tape or its tensors",
          "[edge][threads]") {
  Tensor x = Scalar(3.0);
  Tape tape;
  tape.Watch(x);
  const auto on_thread = [](const Callable<void()>& work) {
    std::exception_ptr error;
    std::thread([&] {
      try {
        work();
      } catch (...) {
        error = std::current_exception();
      }
    }).join();
    if (error) std::rethrow_exception(error);
  };
  CHECK_THROWS_MATCHES(on_thread([&] { Square(x); }), Error,
                       ErrorSays({"another thread"}));
  CHECK_THROWS_MATCHES(on_thread([&] { Trace(Square)(x); }), Error,
                       ErrorSays({"another thread"}));
  CHECK_THROWS_MATCHES(on_thread([&] { Grad(Square)(x); }), Error,
                       ErrorSays({"another thread"}));
  CHECK_THROWS_MATCHES(
      on_thread(
          [&] { Grad([&](const Tensor& v) { return v * x; })(Scalar(1.0)); }),
      Error, ErrorSays({"another thread"}));
  CHECK_THROWS_MATCHES(on_thread([&] { tape.Gradient(x, x); }), Error,
                       ErrorSays({"another thread"}));
  CHECK_THAT(tape.Gradient(x * x + x, x), HasValues({7}));
  CHECK_NOTHROW(on_thread([&] { Square(x); }));
}

TEST_CASE("E111, E112: a value saved for the pullback depends on x", "[edge]") {
  const Function cube = CustomGradient([](const Tensor& x) {
    return std::pair(x * x * x,
                     [r = 3 * x * x](const Tensor& g) { return g * r; });
  });
  CHECK_THAT(Grad(Grad(cube))(Scalar(2.0)), HasValues({12}));
  CHECK_THAT(Forward(cube)(Scalar(2.0)), HasValues({12}));
}

TEST_CASE("E113: a gradient of the wrong shape is not summed", "[edge]") {
  const Function f = CustomGradient([](const Tensor& x) {
    return std::pair(Sum(x),
                     [](const Tensor& g) { return BroadcastTo(g, {2, 3}); });
  });
  CHECK_THROWS_MATCHES(Grad(f)(Vec({1, 2, 3})), Error,
                       ErrorSays({"CustomGradient", "[2, 3]", "[3]"}));
}

TEST_CASE("E114: a solver that takes no step has the implicit gradient",
          "[edge]") {
  const Function root = CustomGradient([](const Tensor& p) {
    Tensor z = Scalar(2.0);
    while (Abs(z * z - p) > 1e-12) z = (z + p / z) / 2;
    return std::pair(
        z, [](const Tensor& g, const Tensor& y) { return g / (2 * y); });
  });
  CHECK_THAT(Grad(root)(Scalar(4.0)), HasValues({0.25}));
  CHECK_THAT(Grad(Grad(root))(Scalar(4.0)), HasValues({-1.0 / 32}));
}

TEST_CASE("E144, E145: the output is a function of x too", "[edge]") {
  const Function cube = CustomGradient([](const Tensor& x) {
    return std::pair(
        StopGradient(x * x * x),
        [x](const Tensor& g, const Tensor& y) { return g * 3 * y / x; });
  });
  const Function square = [&](const Tensor& x) { return Square(cube(x)); };
  CHECK_THAT(Grad(Grad(square))(Scalar(2.0)), HasValues({480}));
  CHECK_THAT(Forward(Forward(square))(Scalar(2.0)), HasValues({480}));
  CHECK_THAT(Grad(Trace(cube))(Scalar(2.0)), HasValues({12}));
}

TEST_CASE("E146: a cached graph does not freeze an outer handle", "[edge]") {
  Tensor captured;
  const Function times = Trace([&](const Tensor& y) { return captured * y; });
  const Function f = [&](const Tensor& x) {
    captured = x;
    return times(Scalar(3.0));
  };
  const Tensor x = Scalar(2.0);
  CHECK_THAT(Grad(f)(x), HasValues({3}));
  CHECK_THAT(Grad(f)(x), HasValues({3}));
  CHECK_THAT(f(x), HasValues({6}));
  CHECK_THAT(Grad(f)(x), HasValues({3}));
  CHECK_THAT(Forward(f)(x), HasValues({3}));
}

TEST_CASE("A Cond may have a predicate that is shared or known", "[edge]") {
  const auto choose = [](const Tensor& predicate, const Tensor& x) {
    return Cond(predicate, [&] { return x * 2; }, [&] { return -x; });
  };
  const auto mapped = Trace([&](const Tensor& sign, const Tensor& xs) {
    return Vmap([&](const Tensor& x) { return choose(sign > 0, x); })(xs);
  });
  CHECK_THAT(mapped(Scalar(1.0), Vec({1, 3})), HasValues({2, 6}));
  CHECK_THAT(mapped(Scalar(-1.0), Vec({1, 3})), HasValues({-1, -3}));
  const auto known =
      Trace([&](const Tensor& x) { return choose(Scalar(-1.0) > 0, x); });
  CHECK_THAT(known(Scalar(3.0)), HasValues({-3}));
}

TEST_CASE("A traced Scan of no steps gives its first carry", "[edge]") {
  // A branch in the body keeps the loop from being unrolled.
  const auto step = [](const Tensor& sum, const Tensor& x) {
    return std::pair(
        Cond(x > 0, [&] { return sum + x; }, [&] { return sum; }), sum);
  };
  const auto [last, sums] = Trace([&](const Tensor& first, const Tensor& xs) {
    return Scan(step, first, xs);
  })(Scalar(5.0), Vec({}));
  CHECK_THAT(last, HasValues({5}));
  CHECK_THAT(sums, IsCloseTo(Vec({})));
}

TEST_CASE("Vmap convolves a batch of nothing", "[edge]") {
  const auto convolve = [](const Tensor& x) {
    return Conv1D(x, Ones({2, 1, 3}));
  };
  CHECK_THAT(Vmap(convolve)(Zeros({0, 1, 5, 1})),
             IsCloseTo(Zeros({0, 1, 4, 3})));
}

TEST_CASE("Compound assignments are differentiated", "[edge]") {
  const auto [value, slope] = ValueAndGrad([](const Tensor& x) {
    Tensor y = x * x;
    y -= 1;
    y /= x;
    return y;
  })(Scalar(2.0));
  CHECK_THAT(value, HasValues({1.5}));
  CHECK_THAT(slope, HasValues({1.25}));
}

TEST_CASE("A direction or a cotangent must have its tensor's type", "[edge]") {
  const auto twice = [](const Tensor& x) { return 2 * x; };
  CHECK_THROWS_MATCHES(Jvp(twice, Vec({1, 2}), Vec({1})), Error,
                       ErrorSays({"Jvp", "float64[2]", "float64[1]"}));
  const auto [y, pullback] = Vjp(twice, Vec({1, 2}));
  CHECK_THROWS_MATCHES(pullback(Vec({1})), Error,
                       ErrorSays({"float64[2]", "float64[1]"}));
  CHECK_THAT(pullback(Vec({1, 3})), HasValues({2, 6}));
}

}  // namespace
}  // namespace tapeflow::testing::edge_cases::transforms_test
