// Trace on scalars: its arguments, the transforms inside it, and its cache.

#include <array>
#include <cmath>
#include <map>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "src/symbolic/scalar_graph.h"
#include "tapeflow/transforms/profiler.h"
#include "tests/symbolic/traced_testing.h"

namespace scalar_testing::trace_test {
namespace {

using std::exp, std::sin, std::sqrt;
using tapeflow::Grad, tapeflow::Trace, tapeflow::Where;

template <class T>
struct Spring {
  T stiffness;
  std::vector<T> lengths;
  int power;
  TAPEFLOW_FIELDS(stiffness, lengths, power);
};

constexpr auto kBumpy = [](const auto& x) {
  return x[0] * sin(x[1] * x[2]) + exp(x[0]) / x[2];
};
const std::vector<Numbers> kPoints = {{0.5, -1, 2}, {0, 0, 1}, {-3, 0.25, 7}};

TEST_CASE("Every double is an input, and integers and sizes are keys",
          "[symbolic]") {
  const auto energy = [](const auto& spring, const auto& scale) {
    auto sum = spring.stiffness * scale;
    for (const auto& length : spring.lengths) sum *= pow(length, spring.power);
    return sum;
  };
  const auto gradient = Trace(Grad(energy));
  for (const double stiffness : {3.0, 5.0}) {
    const Spring<double> slope =
        gradient(Spring<double>{stiffness, {2}, 2}, 0.5);
    CHECK(slope.stiffness == 2);
    CHECK(slope.lengths == Numbers{2 * stiffness});
    CHECK(slope.power == 2);
  }
  CHECK(gradient.num_traces() == 1);
  CHECK(gradient(Spring<double>{1, {2}, 3}, 1.0).lengths == Numbers{12});
  CHECK(gradient(Spring<double>{1, {2, 3}, 2}, 1.0).lengths == Numbers{36, 24});
  CHECK(gradient.num_traces() == 3);
}

struct Settings {
  double step;
  int count;
  TAPEFLOW_FIELDS(step, count);
};

TEST_CASE("A parameter or a struct that names double is a key", "[symbolic]") {
  const auto f = [](const auto& x, const Numbers& data,
                    const Settings& settings, auto scale) {
    return x * x * data[settings.count] * settings.step * scale;
  };
  const auto slope = Trace(Grad(f));
  CHECK(slope(1.0, Numbers{2, 3}, Settings{0.5, 1}, 1.0) == 3);
  CHECK(slope(2.0, Numbers{2, 3}, Settings{0.5, 1}, 5.0) == 30);
  CHECK(slope.num_traces() == 1);
  CHECK(slope(1.0, Numbers{2, 4}, Settings{0.5, 1}, 1.0) == 4);
  CHECK(slope(1.0, Numbers{2, 4}, Settings{2, 1}, 1.0) == 16);
  CHECK(
      slope.GraphFor(1.0, Numbers{2, 4}, Settings{2, 1}, 1.0).inputs().size() ==
      2);
  const auto by_second =
      Trace(Grad<1>([](const Numbers& data, auto x, int, int, int, int,
                       double scale) { return data[0] * x * x * scale; }));
  CHECK(by_second(Numbers{2}, 3.0, 0, 0, 0, 0, 1.0) == 12);
  CHECK(by_second(Numbers{4}, 3.0, 0, 0, 0, 0, 2.0) == 48);
  const auto each = Trace(
      tapeflow::Vmap([](auto x, const Settings& s) { return x * s.step; }));
  CHECK(each(Numbers{1, 2}, Settings{3, 0}) == Numbers{3, 6});
  CHECK(each(Numbers{1, 2}, Settings{4, 0}) == Numbers{4, 8});
}

TEST_CASE("A traced function takes and gives any tree", "[symbolic]") {
  const auto f = Trace([](const auto& by_time, const auto& pair,
                          const std::string& name) {
    return std::tuple(by_time.begin()->first * by_time.begin()->second, name,
                      std::array{pair.second[1], pair.first * 2}, 7.0);
  });
  for (const double key : {2.0, 3.0}) {
    const auto y = f(std::map<double, double>{{key, 5}},
                     std::pair(key, Numbers{8, 9}), "a");
    CHECK(y == std::tuple(5 * key, "a", std::array{9.0, 2 * key}, 7.0));
  }
}

TEST_CASE("Transforms nest inside a trace", "[symbolic]") {
  using tapeflow::JacobianMode;
  ExpectCompiled(kBumpy, kPoints);
  ExpectCompiled(tapeflow::ValueAndGrad(kBumpy), kPoints);
  for (const JacobianMode mode :
       {JacobianMode::kAuto, JacobianMode::kForward, JacobianMode::kReverse})
    ExpectCompiled(tapeflow::Hessian(kBumpy, {.mode = mode}), kPoints);
  ExpectCompiled([](const auto& x) { return tapeflow::Hvp(kBumpy, x, x); },
                 kPoints);
  ExpectCompiled(Grad([](const auto& x) {
                   return tapeflow::Hvp(kBumpy, x, kPoints[0])[1];
                 }),
                 kPoints);
  ExpectCompiled(
      [](const auto& x) { return tapeflow::Jvp(kBumpy, x, kPoints[0]); },
      kPoints);
  ExpectCompiled(
      [](const auto& x) { return tapeflow::Vjp(kBumpy, x).second(x[1]); },
      kPoints);
  ExpectCompiled(Grad(tapeflow::Checkpoint(kBumpy)), kPoints);
  CHECK(Trace(Grad(Grad(Grad(Grad([](auto x) { return x * x * x * x * x; })))))(
            2.0) == 240);
  CHECK(Trace(Grad([](auto x) { return x * tapeflow::StopGradient(x); }))(
            3.0) == 3);
  CHECK_ERROR("scalar 1", Trace(Grad([](const auto& x) { return x[0]; },
                                     {.strict = true}))(Numbers{1, 2}));
}

TEST_CASE("A dense Jacobian in lanes has the zero rule, and derivatives",
          "[symbolic]") {
  using tapeflow::JacobianMode;
  const auto mixed = [](auto x) {
    for (size_t i = 0; i < 3 * x.size(); ++i) {
      const auto before = x[(i + x.size() - 1) % x.size()];
      x[i % x.size()] +=
          sin(before * x[0]) + Where(before > 0, sqrt(before + 0.5), 0);
    }
    return x;
  };
  for (const size_t size : {5, 19}) {
    std::vector<Numbers> points = {Numbers(size, 0.1), Numbers(size, -2)};
    points[0][2] = -0.3;
    for (const JacobianMode mode :
         {JacobianMode::kForward, JacobianMode::kReverse}) {
      const auto jacobian = tapeflow::Jacobian(mixed, {.mode = mode});
      ExpectCompiled(jacobian, points);
      ExpectCompiled(Grad([&](const auto& x) {
                       const auto rows = jacobian(x);
                       return rows[3][1] * rows[4][4];
                     }),
                     points);
    }
  }
}

TEST_CASE("Under Trace a capture is not the inner argument", "[symbolic]") {
  const auto outer = [](auto x) {
    return x * Grad([&](auto y) { return x * y; })(x);
  };
  CHECK(Trace(Grad(outer))(3.0) == 6);
}

TEST_CASE("A traced function is seen through by transforms and traces",
          "[symbolic]") {
  const auto inner = Trace(kBumpy);
  ExpectNear(Grad(inner)(kPoints[0]), Grad(kBumpy)(kPoints[0]));
  ExpectCompiled(Grad(inner), kPoints);
  CHECK(inner.num_traces() == 0);
}

TEST_CASE("Custom rules are compiled if they are templates", "[symbolic]") {
  const auto cube = tapeflow::CustomGradient([](const auto& x) {
    const auto pullback = [x](const auto& dy, const auto& y) {
      return dy * 3 * y / x;
    };
    return std::pair(tapeflow::StopGradient(x * x * x), pullback);
  });
  const auto square = [&](auto x) { return cube(x) * cube(x); };
  CHECK(Trace(Grad(Grad(square)))(2.0) == 480);
  ExpectCompiled(
      tapeflow::Hessian(square, {.mode = tapeflow::JacobianMode::kForward}),
      Numbers{2, -1});

  const auto clipped = tapeflow::CustomGradient([](const auto& x) {
    return std::pair(x, [](const auto& dy) { return Where(dy > 1, 1, dy); });
  });
  ExpectCompiled(Grad([&](auto x) { return exp(clipped(x)); }), Numbers{-1, 1});
  Warnings warnings;
  const auto push = [&](auto x) {
    return tapeflow::Jvp(tapeflow::CustomGradient([](const auto& y) {
                           return std::pair(
                               y, [](const auto& dy) { return dy * dy; });
                         }),
                         x, x);
  };
  CHECK_ERROR("linear in dy", Trace(push, warnings.Options())(1.0));

  const auto product = tapeflow::CustomSlopes([](const auto& a, const auto& b) {
    return std::pair(a * b, std::array{2 * b, 2 * a});
  });
  ExpectCompiled(tapeflow::Hessian(
                     [&](const auto& x) { return sin(product(x[0], x[1])); }),
                 kPoints);
}

TEST_CASE("What needs a double runs on the tape, with one warning",
          "[symbolic]") {
  const auto legacy =
      tapeflow::CustomSlopes([](double x) { return std::pair(x * x, 2 * x); });
  Warnings warnings;
  const auto slope =
      Trace(Grad([&](auto x) { return x * legacy(x); }), warnings.Options());
  for (int i = 0; i < 100; ++i) CHECK(slope(1.0 * i) == 3 * i * i);
  CHECK(warnings.IsOneWith("reads a number"));

  warnings.all.clear();
  const int line = __LINE__ + 2;
  // NOLINTNEXTLINE(bugprone-exception-escape): the trace must not throw here.
  const auto frozen = [](auto x) noexcept { return x * tapeflow::ToDouble(x); };
  const auto traced = Trace(Grad(frozen), warnings.Options());
  CHECK(traced(2.0) == 2);
  CHECK(traced(3.0) == 3);
  CHECK(warnings.IsOneWith("trace_test.cc:" + std::to_string(line)));
  CHECK_ERROR("has no graph", traced.GraphFor(2.0));
}

TEST_CASE("Folded zeros leave infinities and signs where they were",
          "[symbolic]") {
  const Numbers points = {1, -1, kInf, kNan, 0, -0.0, 2};
  ExpectCompiled([](auto x) { return sin(x * 0 + 1); }, points);
  ExpectCompiled([](auto x) { return Where(exp(x * x) * 0 < 1, 1.0, 2.0); },
                 points);
  ExpectCompiled([](auto x) { return atan(1 / (x * 0)); }, points);
  ExpectCompiled([](auto x) { return atan2(x * 0, -1); }, points);
  ExpectCompiled([](auto x) { return copysign(2, x + 0); }, points);
  ExpectCompiled([](auto x) { return tanh(pow(0 - x, -1)); }, points);
  CHECK(Trace([](auto x) { return (x + 1e17) - 1e17; })(1.0) == 0);
  CHECK(Trace([](auto x) { return x / 10; })(3.0) == 0.3);
}

TEST_CASE("A changed capture is found", "[symbolic]") {
  double rate = 2;
  const auto scaled = Trace([&](auto x) { return x * rate; });
  CHECK(scaled(1.0) == 2);
  rate = 5;
  CHECK_ERROR("a value that it captures has changed", scaled(1.0));
  CHECK_ERROR("a value that it captures has changed", scaled(1.0));
  rate = 2;
  CHECK(scaled(3.0) == 6);
}

TEST_CASE("Comparing with eager finds scalar code that differs", "[symbolic]") {
  const auto two_faced = []<class T>(T x) {
    return std::is_same_v<T, double> ? x : 2 * x;
  };
  CHECK_ERROR("another result",
              Trace(two_faced, {.compare_with_eager = true})(1.0));
  CHECK_ERROR("another result",
              Trace(tapeflow::Vmap(two_faced),
                    {.compare_with_eager = true})(Numbers{0, 1}));
}

TEST_CASE("A Jacobian in lanes is handed on through many phases",
          "[symbolic]") {
  const auto trajectory = [](auto x) {
    const auto start = x;
    decltype(x) seen;
    for (size_t i = 0; i < 40 * x.size(); ++i) {
      auto& own = x[i % x.size()];
      own += 0.1 *
             Where(own > start[0], sin(own * start[(i + 1) % x.size()]), own);
      seen.push_back(own);
    }
    return seen;
  };
  ExpectCompiled(
      tapeflow::Jacobian(trajectory),
      std::vector<Numbers>{{0.1, 0.2, 0.3, -0.1, 0.5, 0.6, 0.7, 0.8}});
}

TEST_CASE("A Symbol does not outlive its trace", "[symbolic]") {
  tapeflow::Symbol kept;
  const auto keep = [&]<class T>(T x) {
    if constexpr (std::is_same_v<T, tapeflow::Symbol>)
      return std::exchange(kept, x) + x;
    return x;
  };
  Trace(keep)(1.0);
  CHECK_ERROR("does not belong", kept + 1);
  CHECK_ERROR("does not belong", Trace(keep)(1.0));
}

TEST_CASE("Keys that keep changing give one warning", "[symbolic]") {
  Warnings warnings;
  const auto power =
      Trace([](auto x, int n) { return x * n; }, warnings.Options());
  for (int n = 0; n < 40; ++n) CHECK(power(2.0, n) == 2 * n);
  CHECK(warnings.IsOneWith("keeps retracing"));
}

TEST_CASE("Long code is cut into nests, on any engine", "[symbolic]") {
  const auto f = [](auto x) {
    for (int i = 0; i < 12'000; ++i)
      x[i % 3] += 1e-4 * Where(x[0] < x[1], sin(x[(i + 1) % 3]), x[2]);
    return x[0] * x[1];
  };
  for (const char* engine : {"compiler", "reference"})
    ExpectNear(Trace(Grad(f), {.engine = engine})(kPoints[0]),
               Grad(f)(kPoints[0]), {1e-9});
}

TEST_CASE("A trace past the limit says what to use", "[symbolic]") {
  namespace symbolic = tapeflow::internal::symbolic;
  symbolic::ScalarGraph graph;
  for (int64_t i = 0; i < symbolic::kMaxOperations; ++i) graph.AddFresh({});
  CHECK_ERROR("Use Vmap", graph.Constant(1));
}

TEST_CASE("The profiler shows traced scalar code", "[symbolic]") {
  const auto gradient = Trace(Grad(kBumpy), {.recheck = false});
  const tapeflow::Profiler profiler;
  for (const Numbers& x : kPoints) gradient(x);
  std::map<std::string, int64_t> calls;
  for (const auto& op : profiler.ops()) calls[op.name] = op.calls;
  CHECK(calls == std::map<std::string, int64_t>{
                     {"(compiling)", 1}, {"(tracing)", 1}, {"ScalarCode", 3}});
}

TEST_CASE("Threads share a traced function of scalars", "[symbolic][threads]") {
  const auto f = [](auto x) {
    return x < 0 ? x * x : x < 1 ? sqrt(x) : Where(x > 2, 1 / (x - 2), x);
  };
  Warnings warnings;
  const auto slope = Trace(Grad(f), warnings.Options());
  std::array<Numbers, 4> slopes;
  std::vector<std::thread> threads;
  threads.reserve(slopes.size());
  const auto point = [](int i) { return i % 7 * 0.75 - 1; };
  for (Numbers& own : slopes) {
    threads.emplace_back([&] {
      for (int i = 0; i < 200; ++i) own.push_back(slope(point(i)));
    });
  }
  for (std::thread& thread : threads) thread.join();
  Numbers expected;
  for (int i = 0; i < 200; ++i) expected.push_back(Grad(f)(point(i)));
  for (const Numbers& own : slopes) ExpectNear(own, expected);
  CHECK(slope.num_traces() == 3);
}

}  // namespace
}  // namespace scalar_testing::trace_test
