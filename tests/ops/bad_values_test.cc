// Values for which an op has no right result are refused: eagerly, traced,
// under Vmap and in exported C.

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/backends/c99/c_program.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::bad_values_test {
namespace {

using T = const Tensor&;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();

struct Case {
  std::string op;
  Callable<Tensor(T)> f;
  Tensor good;
  std::vector<Tensor> bad;
};

Tensor Int(int64_t value) { return Constant<int64_t>({1, value}); }

std::vector<Case> Cases() {
  const auto cast = [](DType dtype) {
    return [=](T x) { return Cast(x, dtype); };
  };
  return {
      {"SoftmaxCrossEntropy",
       [](T y) { return SoftmaxCrossEntropy(Zeros({2, 200}), y); },
       Int(199),
       {Int(-1), Int(-100), Int(200)}},
      {"SigmoidCrossEntropy",
       [](T y) { return SigmoidCrossEntropy(Vec({1, 2}), y); },
       Vec({0, 1}),
       {Vec({1, -1}), Vec({2, 0})}},
      {"OneHot", [](T y) { return OneHot(y, 3); }, Int(0), {Int(-1)}},
      {"FloorDiv", [](T b) { return FloorDiv(7, b); }, Int(-1), {Int(0)}},
      {"Mod", [](T b) { return Mod(7, b); }, Int(-1), {Int(0)}},
      {"Cast", cast(DType::kUInt8), Int(255), {Int(256), Int(-1)}},
      {"Cast", cast(DType::kInt64), Vec({-kInf}), {Vec({kNan})}},
      {"RandomBernoulli",
       [](T p) { return RandomBernoulli(p); },
       Vec({1.5}),
       {Vec({kNan})}},
      {"RandomCategorical",
       [](T x) { return RandomCategorical(x); },
       Vec({0, -kInf}),
       {Vec({0, kNan}), Vec({-kInf, -kInf})}},
  };
}

TEST_CASE("Values that have no result are refused in every mode", "[errors]") {
  CProgram program;
  for (const Case& each : Cases()) {
    CAPTURE(each.op);
    const auto traced = Trace(each.f);
    CHECK_THAT(traced(each.good), IsCloseTo(each.f(each.good), 1e-6));
    for (T bad : each.bad) {
      CHECK_REFUSED(each.f(bad), each.op, "needs");
      CHECK_REFUSED(traced(bad), each.op, "needs");
      CHECK_REFUSED(Vmap(each.f)(Stack({each.good, bad})), each.op, "needs");
    }
    if (each.op.starts_with("Random")) continue;
    const auto f = [&](const std::vector<Tensor>& x) {
      return std::vector{each.f(x[0])};
    };
    for (T x : {each.good, each.bad[0]}) program.Add(each.op, f, {x});
  }
  program.Check("-O0");
  CHECK_REFUSED(FloorDiv(Int(7), 0), "FloorDiv", "other than 0");
  CHECK_REFUSED(Clamp(Vec({0}), 1, -1), "Clamp", "low bound");
}

TEST_CASE("An ignored label has loss and gradient 0", "[errors]") {
  const Tensor logits = Reshape(Vec({0, 0, kNan, kInf}), {2, 2});
  const int64_t ignored = GENERATE(-100, 0);
  const auto loss = [&](T x, T y) {
    return Sum(SoftmaxCrossEntropy(x, y, {.ignore_label = ignored}));
  };
  Callable<std::pair<Tensor, Tensor>(T, T)> f = ValueAndGrad(loss);
  if (GENERATE(false, true)) f = Trace(f);
  const auto [value, gradient] = f(logits, Int(ignored));
  CHECK_THAT(value, HasValues({std::log(2)}));
  CHECK_THAT(gradient, HasValues({0.5, -0.5, 0, 0}));
  CHECK_REFUSED(f(logits, Int(-1)), "from 0 to 1", "got -1");
  CHECK_REFUSED(loss(logits, logits), "ignore_label needs integer labels");
}

}  // namespace
}  // namespace tapeflow::testing::bad_values_test
