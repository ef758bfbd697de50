// GradientTape on plain numbers, and Tape on tensors.

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "src/core/pool.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::tape_test {
namespace {

// A value is a number, and a backward function the list of an op's partials.
struct NumberSpace {
  using Number = std::optional<double>;

  static bool IsZero(Number g) { return !g; }
  static Number Zeros(char /*like*/) { return 0; }
  static Number Ones(char /*like*/) { return 1; }
  static Number Add(Number a, Number b) {
    return a.value_or(0) + b.value_or(0);
  }
  void CallBackward(const std::vector<double>& partials, absl::Span<Number> dy,
                    absl::Span<const bool> wanted, absl::Span<Number> dx) {
    ++calls;
    for (size_t i = 0; i < dx.size(); ++i) {
      if (wanted[i]) dx[i] = partials.at(i) * dy[0].value_or(0);
    }
  }
  static void Release(std::vector<double>& partials) { partials.clear(); }

  int calls = 0;
};

TEST_CASE("GradientTape differentiates plain numbers", "[tape]") {
  using Numbers = std::vector<NumberSpace::Number>;
  GradientTape<NumberSpace::Number, std::vector<double>, char> tape;
  // z = a b + a, at a = 2 and b = 5.
  const TensorId a = tape.Watch(0);
  const TensorId b = tape.Watch(0);
  const TensorId unused = tape.Watch(0);
  const TensorId product = tape.RecordOperation({a, b}, {0}, {5, 2});
  tape.RecordOperation({a, kUntracked}, {0}, {7, 7});
  const TensorId z = tape.RecordOperation({product, a}, {0}, {1, 1});
  CHECK(tape.tensor_tape() == TensorTape{-1, -1, -1, 0, 1, 2});

  NumberSpace space;
  CHECK(tape.ComputeGradient(space, {z}, {a, b, product, unused}, {},
                             {.persistent = true}) == Numbers{6, 2, 1, 0});
  CHECK(space.calls == 2);
  CHECK(tape.ComputeGradient(space, {z, product}, {b, unused}, Numbers{10, 1},
                             {.symbolic_zeros = true}) ==
        Numbers{22, std::nullopt});
  CHECK(tape.op_tape()[0].backward.empty());
}

TEST_CASE("A one-shot tape answers once", "[tape]") {
  Tensor x = Vec({1, 2});
  const Tensor unwatched = x;
  Tape tape;
  tape.Watch(x);
  const Tensor y = Sum(x * x);
  CHECK_THROWS_MATCHES(tape.Gradient(y, unwatched), Error,
                       ErrorSays({"source 0", "never watched"}));
  CHECK_THROWS_MATCHES(tape.Gradient(Sum(unwatched), x), Error,
                       ErrorSays({"never saw"}));
  CHECK_THROWS_MATCHES(tape.Gradient(y, x, x), Error,
                       ErrorSays({"float64[]", "float64[2]"}));
  CHECK_THAT(tape.Gradient(y, x), HasValues({2, 4}));
  CHECK_THROWS_MATCHES(tape.Gradient(y, x), Error, ErrorSays({"persistent"}));
  CHECK_THAT(x * y, HasValues({5, 10}));
}

TEST_CASE("Gradient takes tensors, braces, vectors and trees", "[tape]") {
  Tensor a = Scalar(2.0);
  Tensor b = Scalar(5.0);
  Tape tape({.persistent = true});
  tape.Watch(a);
  tape.Watch(b);
  const Tensor y = a * b;
  const Tensor z = y * a;
  const Tensor ten = Scalar(10.0);
  const std::vector<Tensor> targets = {y, z};
  const std::vector<Tensor> sources = {a, b};
  const std::vector<Tensor> seeds = {ten, Tensor()};
  CHECK_THAT(tape.Gradient(y, a, ten), HasValues({50}));
  CHECK_THAT(tape.Gradient(z, y), HasValues({2}));
  CHECK_THAT(tape.Gradient(y, y), HasValues({1}));
  CHECK_THAT(tape.Gradient(y, {a}).at(0), HasValues({5}));
  CHECK_THAT(tape.Gradient(z, {y, a}).at(1), HasValues({20}));
  CHECK_THAT(tape.Gradient(y, {a, a}, ten).at(1), HasValues({50}));
  CHECK_THAT(tape.Gradient(y, sources, ten).at(1), HasValues({20}));
  CHECK_THAT(tape.Gradient({y}, {a}).at(0), HasValues({5}));
  CHECK_THAT(tape.Gradient({y, y}, a), HasValues({10}));
  CHECK_THAT(tape.Gradient({y, z}, a, {ten, ten}), HasValues({250}));
  CHECK_THAT(tape.Gradient({y, z}, {a, b}, {ten, ten}).at(1), HasValues({60}));
  CHECK_THAT(tape.Gradient({y, z}, {a}, seeds).at(0), HasValues({70}));
  CHECK_THAT(tape.Gradient({y, z}, sources).at(0), HasValues({25}));
  CHECK_THAT(tape.Gradient(targets, a), HasValues({25}));
  CHECK_THAT(tape.Gradient(targets, {a}).at(0), HasValues({25}));
  CHECK_THAT(tape.Gradient(targets, sources, seeds).at(1), HasValues({24}));
  const std::map<std::string, Tensor> named = {{"a", a}, {"b", b}};
  CHECK_THAT(tape.Gradient(y, named).at("b"), HasValues({2}));
  CHECK_THROWS_MATCHES(tape.Gradient(targets, sources, {ten}), Error,
                       ErrorSays({"1 output gradients", "2 targets"}));
}

TEST_CASE("Nested tapes give higher derivatives", "[tape]") {
  Tensor x = Scalar(2.0);
  Tape outer({.persistent = true});
  outer.Watch(x);
  Tape inner({.persistent = true});
  inner.Watch(x);
  CHECK_THROWS_MATCHES(outer.Watch(x), Error, ErrorSays({"newer"}));
  const Tensor slope = inner.Gradient(x * x * x, x);
  CHECK_THAT(slope, HasValues({12}));
  CHECK_THAT(outer.Gradient(slope * x, x), HasValues({36}));
  CHECK_THAT(outer.Gradient(inner.Gradient(3 * x, x), x), HasValues({0}));
  CHECK_THROWS_MATCHES(inner.Gradient(slope * x, x), Error,
                       ErrorSays({"outer tape"}));
  CHECK_THAT(inner.Gradient(StopGradient(slope) * x, x), HasValues({12}));
}

TEST_CASE("StopGradient makes a constant, which a strict tape reports",
          "[tape]") {
  Tensor x = Scalar(3.0);
  Tape tape({.persistent = true, .strict = true});
  tape.Watch(x);
  CHECK_THAT(tape.Gradient(x * StopGradient(x), x), HasValues({3}));
  CHECK_THROWS_MATCHES(tape.Gradient(StopGradient(x), x), Error,
                       ErrorSays({"strict"}));
  Tensor indices = Arange(3);
  CHECK_THROWS_MATCHES(tape.Watch(indices), Error, ErrorSays({"int64[3]"}));
}

TEST_CASE("A tape keeps only what rules read, and frees it as it sweeps",
          "[tape]") {
  constexpr int64_t kBytes = 1 << 17;
  const auto held = [] { return internal::pool::CurrentUsage().large; };
  Tensor x = Ones({kBytes / 8}, DType::kFloat64) * 0.5;
  const int64_t before = held();
  int64_t at_end_of_sweep = 0;
  const auto probe = CustomGradient([&](const Tensor& v) {
    return std::pair(v, [&](const Tensor& dy) {
      at_end_of_sweep = held();
      return dy;
    });
  });
  Tape tape;
  tape.Watch(x);
  Tensor y = probe(x);
  for (int i = 0; i < 20; ++i) y = -(y * 0.5 + x);
  CHECK(held() - before < 2 * kBytes);
  for (int i = 0; i < 20; ++i) y = Tanh(y);
  y = Sum(y);
  CHECK(held() - before >= 19 * kBytes);
  tape.Gradient(y, x);
  CHECK(at_end_of_sweep > before);
  CHECK(at_end_of_sweep - before < 4 * kBytes);
  CHECK(held() == before);
}

}  // namespace
}  // namespace tapeflow::testing::tape_test
