#include <cmath>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::jacobian_test {
namespace {

using T = const Tensor&;
constexpr JacobianMode kModes[] = {JacobianMode::kAuto, JacobianMode::kForward,
                                   JacobianMode::kReverse};

struct Line {
  Tensor slope, offset;
  TAPEFLOW_FIELDS(slope, offset);
};

TEST_CASE("A Jacobian has the output's shape and then the input's",
          "[jacobian]") {
  const Tensor a = Constant<double>({1, 2, 3, 4, 5, 6}, {2, 3});
  for (const JacobianMode mode : kModes) {
    CHECK_THAT(
        Jacobian([&](T x) { return MatMul(a, x); }, {mode})(Vec({7, 8, 9})),
        IsCloseTo(a));
    CHECK_THAT(Trace(Jacobian([](T x, T m) { return MatMul(x, m); }, {mode}))(
                   Vec({7, 8}), a),
               IsCloseTo(Transpose(a)));
    CHECK_THAT(Jacobian([](T x) { return 2 * x; }, {mode})(a),
               IsCloseTo(Reshape(2 * Eye(6, DType::kFloat64), {2, 3, 2, 3})));
    CHECK(Jacobian([](T x) { return Sum(x) * Vec({1, 2}); }, {mode})(Vec({}))
              .shape() == Shape{2, 0});
    CHECK(Jacobian([](T x) { return Cast(x, DType::kFloat32); }, {mode})(a)
              .dtype() == DType::kFloat64);
  }
  CHECK_THROWS_MATCHES(Jacobian([](T x) { return x > 0; })(a), Error,
                       ErrorSays({"Jacobian", "bool"}));
}

TEST_CASE("Jacobians and Hessians of trees", "[jacobian]") {
  const Line line = {Vec({2, 3}), Scalar(5.0)};
  const auto loss = [](const Line& l) {
    return Sum(l.slope * l.slope) * l.offset;
  };
  for (const JacobianMode mode : kModes) {
    const Line by_input = Jacobian(
        [](const Line& l) { return l.slope * l.offset; }, {mode})(line);
    CHECK_THAT(by_input.slope, HasValues({5, 0, 0, 5}));
    CHECK_THAT(by_input.offset, HasValues({2, 3}));

    const Line by_output =
        Jacobian([](T x) { return Line{x * x, Sum(x)}; }, {mode})(line.slope);
    CHECK_THAT(by_output.slope, HasValues({4, 0, 0, 6}));
    CHECK_THAT(by_output.offset, HasValues({1, 1}));

    const std::vector<Line> hessian = Hessian(loss, {mode})(line);
    CHECK_THAT(hessian.at(0).slope, HasValues({10, 0, 0, 10}));
    CHECK_THAT(hessian.at(0).offset, HasValues({4, 6}));
    CHECK_THAT(hessian.at(1).slope, HasValues({4, 6}));
    CHECK_THAT(hessian.at(1).offset, HasValues({0}));
  }
  const Line product = Hvp(loss, line, {Vec({1, 0}), Scalar(2.0)});
  CHECK_THAT(product.slope, HasValues({18, 12}));
  CHECK_THAT(product.offset, HasValues({4}));
}

TEST_CASE("A Jacobian's mode is picked by shape", "[jacobian]") {
  // Its two rules disagree, which shows the one that ran.
  GradientRegistry registry;
  registry.Register("Sin",
                    [](const ForwardOperation&, absl::Span<const Tensor> dy) {
                      return std::vector{2 * dy[0]};
                    });
  registry.RegisterTangent(
      "Sin", [](const ForwardOperation&, absl::Span<const Tensor> dx) {
        return std::vector{3 * dx[0]};
      });
  CHECK_THAT(Jacobian([](T x) { return Sum(Sin(x)); },
                      {.registry = &registry})(Vec({0, 0})),
             HasValues({2, 2}));
  CHECK_THAT(Jacobian([](T x) { return Sin(x) * Vec({1, 1}); },
                      {.registry = &registry})(Scalar(0.0)),
             HasValues({3, 3}));
}

TEST_CASE("A Jacobian sees one draw and assigns once", "[jacobian]") {
  for (const JacobianMode mode : kModes) {
    const Tensor calls = Variable(Scalar(0));
    const auto f = [&](T x) {
      Assign(calls, calls + 1);
      return Sum(x) * RandomUniform({3}, {.dtype = DType::kFloat64});
    };
    SetSeed(5);
    const Tensor draws = RandomUniform({3, 1}, {.dtype = DType::kFloat64});
    SetSeed(5);
    CHECK_THAT(Jacobian(f, {mode})(Variable(Vec({1, 2}))),
               IsCloseTo(Concat({draws, draws}, 1)));
    CHECK(calls.item<int>() == 1);
  }
}

TEST_CASE("Jacobians nest with the other transforms", "[jacobian]") {
  const auto f = [](T x) { return Sum(Pow(x, 4)); };
  const Tensor rows = Constant<double>({1, 2, 3, 4}, {2, 2});
  CHECK_THAT(Trace(Vmap(Hessian(Checkpoint(f))))(rows),
             HasValues({12, 0, 0, 48, 108, 0, 0, 192}));
  CHECK_THAT(
      Grad([&](T x) { return MatrixTrace(Hessian(Trace(f))(x)); })(Vec({1, 2})),
      HasValues({24, 48}));
  CHECK_THAT(Jacobian(Jacobian(Jacobian(f)))(Vec({2})), HasValues({48}));
}

}  // namespace
}  // namespace tapeflow::testing::jacobian_test
