// Trace and RunModel.

#include <array>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::trace_test {
namespace {

using Tensors = std::vector<Tensor>;

struct Layer {
  Tensor weight;
  int power = 1;
  TAPEFLOW_FIELDS(weight, power);
};

Tensor SquareOfNext(const Tensor& x) {
  const Tensor next = x + 1;
  return next * next;
}

TEST_CASE("Shapes, dtypes and other values are the keys of a trace",
          "[trace]") {
  const auto f =
      Trace([](const Layer& layer, double k, const std::string& name) {
        return Pow(layer.weight, layer.power) * (name == "minus" ? -k : k);
      });
  CHECK_THAT(f(Layer{Vec({2}), 2}, 1.0, "plus"), HasValues({4}));
  CHECK_THAT(f(Layer{Vec({3}), 2}, 1.0, "plus"), HasValues({9}));
  CHECK(f.num_traces() == 1);
  CHECK_THAT(f(Layer{Vec({3}), 1}, 1.0, "plus"), HasValues({3}));
  CHECK_THAT(f(Layer{Vec({3}), 1}, 2.0, "plus"), HasValues({6}));
  CHECK_THAT(f(Layer{Vec({3}), 1}, 2.0, "minus"), HasValues({-6}));
  CHECK_THAT(f(Layer{Vec({3, 4}), 1}, 2.0, "plus"), HasValues({6, 8}));
  CHECK(f(Layer{Ones({2}), 1}, 2.0, "plus").dtype() == DType::kFloat32);
  CHECK(f.num_traces() == 6);
}

TEST_CASE("The cache drops the graph used least recently, and warns once",
          "[trace]") {
  std::vector<std::string> warnings;
  const auto f =
      Trace(SquareOfNext,
            {.cache_size = 2, .on_warning = [&](const std::string& text) {
               warnings.push_back(text);
             }});
  for (const int64_t size : {1, 2, 1, 3, 1}) f(Ones({size}));
  CHECK(f.num_traces() == 3);
  f(Ones({2}));
  CHECK(f.num_traces() == 4);
  CHECK(warnings.empty());
  for (int64_t size = 4; size < 40; ++size) f(Ones({size}));
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], Catch::Matchers::ContainsSubstring("shape"));
}

TEST_CASE("A tape works inside a trace, and a trace inside a tape", "[trace]") {
  const auto slope = Trace([](Tensor x) {
    Tape tape;
    tape.Watch(x);
    return tape.Gradient(Sum(SquareOfNext(x)), x);
  });
  CHECK_THAT(slope(Vec({1, 2})), HasValues({4, 6}));
  Tensor x = Vec({3, 4});
  Tape tape({.persistent = true});
  tape.Watch(x);
  CHECK_THAT(tape.Gradient(slope(x) * x, x), HasValues({14, 18}));
  CHECK_THAT(tape.Gradient(Trace(SquareOfNext)(x), x), HasValues({8, 10}));
  CHECK_THAT(x, HasValues({3, 4}));
  CHECK(slope.num_traces() == 1);
}

TEST_CASE("A watched capture is lifted, even if it was cached", "[trace]") {
  Tensor w = GENERATE(false, true) ? Variable(Scalar(2.0)) : Scalar(2.0);
  const auto f = [&](const Tensor& x) { return x * Square(w); };
  const auto cached = Trace(f);
  const auto outer = Trace([&](const Tensor& x) { return cached(x); });
  const auto fresh = Trace(f);
  const Tensor x = Scalar(3.0);
  CHECK_THAT(outer(x), HasValues({12}));
  CHECK_THAT(cached(x), HasValues({12}));
  for (int i = 0; i < 2; ++i) {
    Tape tape({.persistent = true});
    tape.Watch(w);
    CHECK_THAT(tape.Gradient(cached(x), w), HasValues({12}));
    CHECK_THAT(tape.Gradient(outer(x), w), HasValues({12}));
    CHECK_THAT(tape.Gradient(fresh(x), w), HasValues({12}));
  }
  CHECK(fresh.num_traces() == 2);
  CHECK_THAT(cached(x), HasValues({12}));
}

TEST_CASE("A traced value cannot be read, nor used after its trace",
          "[trace]") {
  Tensor escaped;
  const auto f = Trace([&](const Tensor& x) {
    escaped = x;
    return x * x.item<double>();
  });
  CHECK_THROWS_MATCHES(f(Scalar(1.0)), Error, ErrorSays({"traced", "Where"}));
  CHECK_THROWS_MATCHES(escaped + 1, Error, ErrorSays({"escaped", "trace"}));
  CHECK_THROWS_MATCHES(Trace([&] { return escaped; })(), Error,
                       ErrorSays({"escaped"}));
  CHECK_THROWS_MATCHES(Trace([] { return Variable(Scalar(1.0)); })(), Error,
                       ErrorSays({"outside"}));
}

TEST_CASE("A traced function reads and assigns variables in order", "[trace]") {
  const Tensor w = Variable(Scalar(1.0));
  const Tensor other = Variable(Scalar(10.0));
  const auto f = Trace([&](const Tensor& v) {
    const Tensor before = w + 0;
    Assign(v, v * 2);
    return Tensors{before, w};
  });
  const Tensors first = f(w);
  CHECK_THAT(f(w)[1], HasValues({4}));
  CHECK_THAT(f(other)[1], HasValues({4}));
  CHECK_THAT(first[0], HasValues({1}));
  CHECK_THAT(first[1], HasValues({2}));
  CHECK_THAT(other, HasValues({20}));
  CHECK(f.num_traces() == 1);
  CHECK_THROWS_MATCHES(f(Scalar(1.0)), Error,
                       ErrorSays({"Assign", "variable"}));
}

TEST_CASE("Threads share a traced function", "[trace][threads]") {
  const auto f =
      Trace(Grad([](const Tensor& x) { return Sum(SquareOfNext(x)); }));
  std::array<double, 4> totals = {};
  std::vector<std::thread> threads;
  threads.reserve(totals.size());
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 300; ++i)
        totals[t] += Sum(f(Full({1 + i % 3}, 1.0 * t))).item<double>();
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(totals == std::array<double, 4>{1200, 2400, 3600, 4800});
}

TEST_CASE("RunModel gives results, or errors as statuses", "[trace]") {
  const Mode mode = GENERATE(Mode::kEager, Mode::kTraced);
  const Model model = [](std::span<const Tensor> in) -> Tensors {
    if (in.size() != 2) throw std::runtime_error("two inputs");
    Tensor x = in[0];
    Tape tape;
    tape.Watch(x);
    const Tensor y = Sum(x * in[1]);
    return {y, tape.Gradient(y, x)};
  };
  CHECK(RunModel(model, {}, mode).status() == absl::UnknownError("two inputs"));
  CHECK(absl::IsInvalidArgument(
      RunModel(model, {Ones({2}), Ones({3})}, mode).status()));
  CHECK(absl::IsInvalidArgument(
      RunModel(model, {Ones({2}), Tensor()}, mode).status()));
  CHECK(absl::IsInvalidArgument(RunModel(nullptr, {}, mode).status()));
  const auto out = RunModel(model, {Vec({1, 2}), Vec({3, 4})}, mode);
  REQUIRE(out.ok());
  CHECK_THAT(out->at(0), HasValues({11}));
  CHECK_THAT(out->at(1), HasValues({3, 4}));
}

}  // namespace
}  // namespace tapeflow::testing::trace_test
