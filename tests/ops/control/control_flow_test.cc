#include <cmath>
#include <cstdint>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "src/core/pool.h"
#include "src/graph/tracer.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::control_flow_test {
namespace {

using T = const Tensor&;
using Unary = Callable<Tensor(T)>;
constexpr RandomOptions kDouble = {.dtype = DType::kFloat64};

Tensor NewtonRoot(T p, WhileOptions options = {}) {
  return While([&](T z) { return Abs(z * z - p) > 1e-14 * p; },
               [&](T z) { return (z + p / z) / 2; }, p + 1, options);
}

TEST_CASE("A traced Cond takes the branch of each call", "[control]") {
  const auto f = [](T x) {
    return Cond(x > 0, [](T y) { return y * y; }, [](T y) { return -y; }, x);
  };
  const auto traced = Trace(ValueAndGrad(f));
  CHECK_THAT(traced(Scalar(2.0)).second, HasValues({4}));
  CHECK_THAT(traced(Scalar(-3.0)).first, HasValues({3}));
  CHECK_THAT(traced(Scalar(-3.0)).second, HasValues({-1}));
  CHECK(traced.num_traces() == 1);
}

TEST_CASE("The branch that is not taken does not run", "[control]") {
  const auto f = Trace([](T i) {
    return Cond(
        i < 2, [&] { return Gather(Vec({5, 6}), i); },
        [] { return Scalar(-1.0); });
  });
  CHECK_THAT(f(Scalar(1)), HasValues({6}));
  CHECK_THAT(f(Scalar(9)), HasValues({-1}));
}

TEST_CASE("A traced While runs as many steps as each call needs", "[control]") {
  const auto root = Trace([](T p) { return NewtonRoot(p); });
  for (const double p : {2.0, 1e6}) {
    const double slope = 0.5 / std::sqrt(p);
    CHECK_THAT(root(Scalar(p)), HasValues({std::sqrt(p)}));
    CHECK_THAT(Grad(root)(Scalar(p)), HasValues({slope}, 1e-9));
    CHECK_THAT(
        Trace([&](T x) { return Jvp(root, x, Scalar(1.0)).second; })(Scalar(p)),
        HasValues({slope}, 1e-9));
    CHECK_THAT(Trace(Grad([](T x) {
                 return NewtonRoot(x, {.max_iterations = 40});
               }))(Scalar(p)),
               HasValues({slope}, 1e-9));
  }
  CHECK(root.num_traces() == 1);
  CHECK_THAT(Vmap(root)(Vec({4, 1e4, 0.25})), HasValues({2, 100, 0.5}));
  CHECK_THROWS_MATCHES(Trace(Grad(root))(Scalar(2.0)), Error,
                       ErrorSays({"While", "max_iterations"}));
}

TEST_CASE("The graph of a Scan does not grow with its length", "[control]") {
  const auto nodes = [](int64_t length) {
    const auto loss = [](T xs) {
      return Scan([](T h, T x) { return std::pair(Tanh(h + x), std::tuple()); },
                  Scalar(0.0), xs)
          .first;
    };
    return internal::TraceGraph({{{DType::kFloat64, {length}}}},
                                [&](absl::Span<const Tensor> x) {
                                  return std::vector{Grad(loss)(x[0])};
                                })
        .nodes.size();
  };
  CHECK(nodes(3) == nodes(10000));
}

TEST_CASE("Loops nest, and carry trees and integers", "[control]") {
  struct State {
    Tensor total, count;
    TAPEFLOW_FIELDS(total, count);
  };
  // Σ over the rows of the product of the positive entries, each times w.
  const auto f = [](T w, T rows) {
    const auto entry = [&](T product, T x) {
      return std::pair(
          Cond(
              x > 0, [&] { return product * x * w; }, [&] { return product; }),
          std::tuple());
    };
    const auto row = [&](const State& state, T xs) {
      return std::pair(State{state.total + Scan(entry, Scalar(1.0), xs).first,
                             state.count + 1},
                       state.count);
    };
    const auto [last, counts] = Scan(row, State{Scalar(0.0), Scalar(0)}, rows);
    return std::pair(last.total, counts);
  };
  const Tensor rows = Constant<double>({2, -1, 3, -5, 4, -2}, {2, 3});
  const auto [result, slope] = Trace(ValueAndGrad(f))(Scalar(2.0), rows);
  CHECK_THAT(result.first, HasValues({6 * 4 + 4 * 2}));
  CHECK_THAT(result.second, HasValues({0, 1}));
  CHECK_THAT(slope, HasValues({12 * 2 + 4}));
  CHECK_THAT(Trace(Grad(Grad(f)))(Scalar(2.0), rows), HasValues({12}));
}

TEST_CASE("Bodies assign and draw as they do eagerly", "[control]") {
  const auto run = [](bool traced) {
    SetSeed(3);
    const Tensor w = Variable(Vec({1, 2}));
    const Tensor scale = Variable(Scalar(0.5));
    const optim::Adam adam(w, {.learning_rate = 0.1});
    const auto train = [&](T xs) {
      const auto step = [&](T sum, T x) {
        Cond(
            x > 0, [&] { adam.Step(w * x + RandomNormal({2}, kDouble)); },
            [&] { Assign(w, w * scale); });
        return std::pair(sum + Sum(w), RandomUniform({}, kDouble));
      };
      const auto [sum, draws] = Scan(step, Scalar(0.0), xs);
      return Concat({Reshape(sum, {1}), draws, w, RandomUniform({1}, kDouble)});
    };
    const auto fast = Trace(train);
    std::vector<Tensor> results;
    for (const Tensor& xs : {Vec({1, -1, 2}), Vec({-1, -1, 3})}) {
      results.push_back(traced ? fast(xs) : train(xs));
      Assign(scale, 0.25);
    }
    return Concat(results);
  };
  CHECK_THAT(run(true), IsCloseTo(run(false)));
}

TEST_CASE("Each example of a traced loop gets its own draws", "[control]") {
  const auto walk = [](T start) {
    return Scan([](T x,
                   T) { return std::pair(x, x + RandomUniform({}, kDouble)); },
                start, 4)
        .second;
  };
  const auto batch = Trace(Vmap(walk));
  const std::vector<double> draws =
      Values(Concat({batch(Vec({0, 0, 0})), batch(Vec({0, 0, 0}))}));
  CHECK(std::set(draws.begin(), draws.end()).size() == 24);
}

TEST_CASE("A registry of one's own reaches into bodies", "[control]") {
  GradientRegistry registry;
  registry.Register("Sign",
                    [](const ForwardOperation&, absl::Span<const Tensor> dy) {
                      return std::vector{3 * dy[0]};
                    });
  const auto f = [](T x) {
    return Scan([](T h,
                   T) { return std::pair(Checkpoint(Sign)(h), std::tuple()); },
                x, 2)
        .first;
  };
  CHECK_THAT(Trace(Grad(f, {.registry = &registry}))(Scalar(1.0)),
             HasValues({9}));
}

TEST_CASE("Each read in a body credits a watched variable", "[control]") {
  for (const bool checkpointed : {false, true}) {
    Tensor w = Variable(Scalar(1.0));
    Tape tape;
    tape.Watch(w);
    const auto f = [&](T a) {
      const Tensor before = w * 2;
      Assign(w, 5);
      return a * (before + w * w);
    };
    const Tensor y = checkpointed ? Checkpoint(f)(Scalar(1.0)) : f(Scalar(1.0));
    CHECK_THAT(y, HasValues({27}));
    CHECK_THAT(tape.Gradient(y, w), HasValues({12}));
  }
}

TEST_CASE("A batched While does not step a finished example", "[control]") {
  using State = std::pair<Tensor, Tensor>;
  const auto tail_sum = [](T start) {
    const auto step = [](const State& s) {
      return State(s.first + 1, s.second + Gather(Vec({1, 2, 4}), s.first));
    };
    return While([](const State& s) { return s.first < 3; }, step,
                 State(start, Scalar(0.0)))
        .second;
  };
  CHECK_THAT(Vmap(tail_sum)(Constant({2, 0, 3})), HasValues({4, 7, 0}));
  CHECK_THAT(Trace(Vmap(tail_sum))(Constant({2, 0, 3})), HasValues({4, 7, 0}));
  const auto scaled = [](T x, T start) {
    const auto step = [&](const State& s) {
      return State(s.first + 1, s.second + x * Gather(Vec({1, 2, 4}), s.first));
    };
    return While([](const State& s) { return s.first < 3; }, step,
                 State(start, Scalar(0.0)), {.max_iterations = 5})
        .second;
  };
  CHECK_THAT(Vmap(Grad(scaled))(Vec({1, 1, 1}), Constant({2, 0, 3})),
             HasValues({4, 7, 0}));
}

TEST_CASE("Control flow refuses what a graph cannot hold", "[control]") {
  const auto same = [](T x) { return x; };
  const auto longer = [](T x) { return Concat({x, x}); };
  const auto always = [](T x) { return Sum(x) > 0; };
  const auto check = [](auto f, const std::vector<std::string>& parts,
                        bool eager_too = true) {
    CHECK_THROWS_MATCHES(Trace(f)(Vec({1, 2})), Error, ErrorSays(parts));
    if (eager_too)
      CHECK_THROWS_MATCHES(f(Vec({1, 2})), Error, ErrorSays(parts));
  };
  check([&](T x) { return Cond(x > 0, same, same, x); },
        {"Cond", "one bool", "bool[2]"});
  check([&](T x) { return Cond(always(x), same, longer, x); },
        {"Cond", "float64[2]", "float64[4]"}, false);
  check(
      [&](T x) {
        return Cond(
                   always(x), [&] { return std::pair(x, 1); },
                   [&] { return std::pair(x, 2); })
            .first;
      },
      {"Cond", "one structure"}, false);
  check([&](T x) { return While(always, longer, x); },
        {"While", "float64[2]", "float64[4]"});
  check([&](T x) { return While(always, same, x, {.max_iterations = -1}); },
        {"While", "negative"});
  check(
      [&](T x) {
        return While([](T) { return RandomUniform({}) > 2; }, same, x);
      },
      {"While", "condition must not"}, false);
  check(
      [&](T x) {
        return Scan([&](T h, T) { return std::pair(longer(h), h); }, x, 2)
            .first;
      },
      {"Scan", "carry"});
  check(
      [&](T x) {
        return Scan([](T h, const auto&) { return std::pair(h, h); }, x,
                    std::pair(x, longer(x)))
            .first;
      },
      {"Scan", "[2]", "[4]"});
}

TEST_CASE("E110: a checkpoint reuses its draws and variables", "[checkpoint]") {
  const Tensor w = Variable(Scalar(2.0));
  const auto f =
      Checkpoint([&](T x) { return x * w * RandomUniform({}, kDouble); });
  SetSeed(1);
  const Tensor plain = 2 * RandomUniform({}, kDouble);
  SetSeed(1);
  const auto [value, pullback] = Vjp(f, Scalar(1.0));
  Assign(w, 7);
  CHECK_THAT(value, IsCloseTo(plain));
  CHECK_THAT(pullback(Scalar(1.0)), IsCloseTo(plain));
  const auto [traced_value, gradient] = Trace(ValueAndGrad(f))(Scalar(1.0));
  CHECK_THAT(gradient, IsCloseTo(traced_value));
}

TEST_CASE("A checkpoint assigns once, and lifts what it captures",
          "[checkpoint]") {
  const Tensor calls = Variable(Scalar(0));
  Tensor w = Variable(Scalar(3.0));
  Tape tape;
  tape.Watch(w);
  const Tensor y = Checkpoint([&](T counter, T x) {
    Assign(counter, counter + 1);
    return w * w * x;
  })(calls, Scalar(5.0));
  CHECK_THAT(tape.Gradient(y, w), HasValues({30}));
  CHECK(calls.item<int>() == 1);
}

TEST_CASE("Checkpoints keep under a tenth of a long recurrence",
          "[checkpoint]") {
  const Tensor start = RandomUniform({9000});
  const auto run = [&](bool checkpointed) {
    const auto loss = [&](T w) {
      const auto segment = [&](Tensor h) {
        for (int i = 0; i < 32; ++i) h = Tanh(h * w + 0.5);
        return h;
      };
      Tensor h = start;
      for (int i = 0; i < 32; ++i)
        h = checkpointed ? Checkpoint(segment)(h) : segment(h);
      return Sum(h);
    };
    internal::pool::ResetPeak();
    const int64_t before = internal::pool::CurrentUsage().large;
    const Tensor gradient = Grad(loss)(Scalar(0.9F));
    return std::pair(gradient,
                     internal::pool::CurrentUsage().large_peak - before);
  };
  const auto [expected, plain_bytes] = run(false);
  const auto [gradient, bytes] = run(true);
  CHECK_THAT(gradient, IsCloseTo(expected, 1e-5));
  CHECK(10 * bytes < plain_bytes);
}

TEST_CASE("A While may use its whole limit, and no more", "[control]") {
  const auto power = [](int64_t limit) -> Unary {
    return [limit](T x) {
      return While([](T y) { return y < 10; }, [&](T y) { return y * x; }, x,
                   {.max_iterations = limit});
    };
  };
  const Tensor x = Scalar(2.0);
  CHECK_THAT(Grad(power(3))(x), HasValues({32}));
  CHECK_THAT(Trace(Grad(power(3)))(x), HasValues({32}));
  const Unary cut = power(2);
  const Unary tangent = [&](T at) { return Jvp(cut, at, at).second; };
  const Unary nested =
      Grad([&](T at) { return Cond(at > 0, Checkpoint(cut), cut, at); });
  for (const Unary& f : {cut, Unary(Grad(cut)), tangent, nested}) {
    CHECK_REFUSED(f(x), "While", "still holds");
    CHECK_REFUSED(Unary(Trace(f))(x), "While", "still holds");
    CHECK_REFUSED(Vmap(f)(Vec({5, 2})), "While", "still holds");
  }
}

TEST_CASE("A Scan refuses a negative length", "[control]") {
  CHECK_REFUSED(Scan([](T h, T) { return std::pair(h, h); }, Scalar(0.0), -1),
                "Scan", "negative");
}

// It never ends unless x is positive.
Tensor DoubledPast100(T x) {
  return While([](T y) { return y < 100; }, [](T y) { return 2 * y; }, x);
}

TEST_CASE("Tracing does not fail or hang on guarded constants", "[control]") {
  const Tensor singular = Ones({2, 2}, DType::kFloat64);
  const Unary inverts = [&](T x) { return x * Sum(Inverse(singular)); };
  const Unary hangs = [](T x) { return x * DoubledPast100(Scalar(0.0)); };
  const Unary indexes = [](T x) { return x * Gather(Vec({1}), Scalar(7)); };
  for (const Unary& guarded :
       {inverts, hangs, indexes, Unary(Trace(inverts))}) {
    const Unary f = [&](T x) {
      return Cond(x > 0, guarded, [](T y) { return 3 * y; }, x);
    };
    CHECK_THAT(Unary(Trace(f))(Scalar(-1.0)), HasValues({-3}));
    CHECK_THAT(Unary(Trace(Grad(f)))(Scalar(-1.0)), HasValues({3}));
    CHECK_THAT(Vmap(f)(Vec({-1, -2})), HasValues({-3, -6}));
  }
  CHECK_REFUSED(
      Trace([&](T x) { return Cond(x > 0, inverts, Sin, x); })(Scalar(1.0)),
      "singular");
}

TEST_CASE("Vmap keeps each example out of the other branch", "[control]") {
  const Unary grows = Vmap([](T x) {
    return Cond(x > 0, DoubledPast100, [](T y) { return y; }, x);
  });
  const Unary slopes = Vmap(Grad([](T x) {
    const auto look_up = [&] {
      return Sqrt(x) * Gather(Vec({2, 6}), Cast(x, DType::kInt64));
    };
    return Cond(x > 0, look_up, [&] { return 5 * x; });
  }));
  for (const bool traced : {false, true}) {
    const auto run = [&](const Unary& f, T x) {
      return traced ? Trace(f)(x) : f(x);
    };
    CHECK_THAT(run(grows, Vec({-1, 3, 0})), HasValues({-1, 192, 0}));
    CHECK_THAT(run(grows, Vec({-1, 0})), HasValues({-1, 0}));
    CHECK(run(grows, Vec({})).size() == 0);
    CHECK_THAT(run(slopes, Vec({-9, 1, 0.25, 0})), HasValues({5, 3, 2, 5}));
  }
}

}  // namespace
}  // namespace tapeflow::testing::control_flow_test
