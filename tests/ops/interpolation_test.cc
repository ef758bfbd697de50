#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/scipy/splines.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::interpolation_test {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using Function = Callable<Tensor(const Tensor&)>;

TEST_CASE("Tensors are interpolated as by SciPy", "[interpolation]") {
  for (const scipy_splines::Case& row : scipy_splines::Cases()) {
    CAPTURE(row.kind, row.count);
    const Tensor knots = Constant(row.Knots());
    const Tensor values = Constant(row.Values());
    const Tensor x = Constant(row.Points());
    if (!row.is_spline()) {
      CHECK_THAT(Interp(x, knots, values, row.OptionsOfInterp()),
                 HasValues(row.expected, 1e-12, 1e-12));
      continue;
    }
    const auto spline = row.Spline<Tensor>(knots, values);
    CHECK_THAT(Stack({spline(x), spline.Derivative(x), spline.Derivative(x, 2),
                      spline.Derivative(x, 3)}),
               HasValues(row.expected, 1e-12, 1e-12));
    CHECK_THAT(spline(knots), HasValues(row.Values(), 0, 0));
  }
}

TEST_CASE("Interp on tensors at knots, outside them and at special values",
          "[interpolation]") {
  const Tensor knots = Vec({0, 1, 3});
  const Function f = [&](const Tensor& x) {
    return Sum(Interp(x, knots, Vec({0, 2, 1})));
  };
  CHECK_THAT(Grad(f)(Vec({-kInf, -1, 0, 1, 3, 4})),
             HasValues({0, 0, 2, -0.5, -0.5, 0}));
  CHECK_THAT(Interp(Vec({kNan, kInf, 0.5, 1, 2}), knots, Vec({-kInf, 2, 1})),
             HasValues({kNan, 1, -kInf, 2, 1.5}));
  CHECK_THAT(Interp(Vec({0, 0.5, 2}), knots, Vec({7, kNan, 1})),
             HasValues({7, kNan, kNan}));
  CHECK_THAT(Interp(kNan, Vec({0}), Vec({1})), HasValues({kNan}));
}

TEST_CASE("A spline of tensors has options and learnable end slopes",
          "[interpolation]") {
  const Tensor knots = Vec({0, 1, 3, 4});
  const Tensor values = Variable(Vec({0, 1, 27, 64}));
  const CubicSpline cube(knots, values, {.extrapolate = false});
  Assign(values, Vec({0, 0, 0, 0}));
  CHECK_THAT(cube(Vec({-1, 2, 4, 5, kNan})),
             HasValues({kNan, 8, 64, kNan, kNan}));
  CHECK_THAT(cube.Derivative(Vec({2, kNan}), 4), HasValues({0, kNan}));

  const Function at_start = [&](const Tensor& slopes) {
    return Sum(CubicSpline(knots, Zeros({4, 2}, DType::kFloat64), slopes, 1)
                   .Derivative(0.0));
  };
  CHECK_THAT(Grad(at_start)(Vec({3, 4})), HasValues({1, 1}));
}

TEST_CASE("A spline of many knots takes few ops", "[interpolation]") {
  // A dense solve would need 80 GB.
  const Tensor knots = Cast(Arange(100'000), DType::kFloat64) / 1000;
  const Function f = [&](const Tensor& values) {
    return CubicSpline(knots, values)(50.0005);
  };
  const auto [y, weights] = ValueAndGrad(f)(Sin(knots));
  CHECK_THAT(y, HasValues({std::sin(50.0005)}));
  CHECK_THAT(Sum(weights), HasValues({1}));
}

TEST_CASE("Bad tables of tensors are refused", "[interpolation]") {
  const Tensor three = Vec({0, 1, 2});
  CHECK_REFUSED(Interp(1, three, Vec({0, 1})), "Interp",
                "3 knots and 2 values");
  CHECK_REFUSED(Interp(1, Vec({}), Vec({})), "number of knots is 0");
  CHECK_REFUSED(Interp(1, Reshape(three, {1, 3}), three), "shape [n]");
  CHECK_REFUSED(Interp(Scalar(1.0F), three, three), "Interp", "float32");
  CHECK_REFUSED(Interp(1, Arange(3), Arange(3)), "Interp", "int64");
  CHECK_REFUSED(Interp(1, three, three, {.period = 0}), "period");
  CHECK_REFUSED(Interp(1, three, three, {.period = 2}), "modulo the period");
  CHECK_REFUSED(CubicSpline(Vec({0}), Vec({0})), "at least 2");
  CHECK_REFUSED(CubicSpline(three, three, three, 0), "an end's slope");
  CHECK_REFUSED(CubicSpline(three, three).Derivative(1, -1), "order is -1");

  const Function functions[] = {
      [&](const Tensor& knots) { return Interp(0.5, knots, three); },
      [&](const Tensor& knots) { return CubicSpline(knots, three)(0.5); }};
  for (const Function& f : functions) {
    const Function gradient = Grad(f);
    for (const Function& g :
         {f, Function(Trace(f)), Function(Trace(gradient))}) {
      g(three);
      CHECK_REFUSED(g(Vec({0, 1, 1})), "above the one before, got 1");
      CHECK_REFUSED(g(Vec({0, 2, 1})), "above the one before, got 1");
      CHECK_REFUSED(g(Vec({0, kNan, 2})), "finite knots");
      CHECK_REFUSED(g(Vec({0, 1, kInf})), "finite knots");
    }
  }
  const auto periodic = Trace(Function([&](const Tensor& values) {
    return CubicSpline(three, values, {.ends = SplineEnds::kPeriodic})(1.0);
  }));
  CHECK_THAT(periodic(Vec({0, 1, -2e-16})), HasValues({1}));
  CHECK_REFUSED(periodic(three), "first and last values, got 2");
}

}  // namespace
}  // namespace tapeflow::testing::interpolation_test
