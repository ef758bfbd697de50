// The gradient checker and its Catch2 matcher.

#include <cstddef>
#include <limits>
#include <map>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

// After Catch2, whose version it detects.
#include "tapeflow/testing/catch2.h"

namespace tapeflow::testing::check_gradients_test {
namespace {

using Function = Callable<Tensor(const Tensor&)>;
using Catch::Matchers::ContainsSubstring;

// x³, whose gradient is given as slope(x).
Function Cube(const Function& slope) {
  return CustomGradient([slope](const Tensor& x) {
    return std::pair(x * x * x,
                     [x, slope](const Tensor& dy) { return slope(x) * dy; });
  });
}

Tensor Point(DType dtype) {
  return Cast(Constant<double>({0.5, -1, 1.5, 2, -0.7, 1.2}, {2, 3}), dtype);
}

TEST_CASE("The checker names the input and element that are wrong", "[check]") {
  const DType dtype = GENERATE(DType::kFloat64, DType::kFloat32);
  const Function cube = Cube([](const Tensor& x) {
    return 3 * x * x * Where(x > 1.9, 1.05, OnesLike(x));
  });
  using Named = std::map<std::string, Tensor>;
  const auto f = [&](const Named& p) {
    return Sum(cube(p.at("w")) + p.at("b"));
  };
  const CheckReport report =
      CheckGradients(f, Named{{"b", Point(dtype)}, {"w", Point(dtype)}});
  REQUIRE(report.mismatches.size() == 1);
  CHECK(report.mismatches[0].reverse == Catch::Approx(12.6));
  CHECK(report.mismatches[0].other == Catch::Approx(12).epsilon(1e-3));
  std::ostringstream text;
  text << report;
  CHECK_THAT(text.str(), ContainsSubstring("x.w, element [1, 0]"));
}

TEST_CASE("The checker finds a fault of second order", "[check]") {
  const Tensor x = Point(GENERATE(DType::kFloat64, DType::kFloat32));
  const Function f =
      Cube([](const Tensor& v) { return 3 * v * StopGradient(v); });
  CHECK(CheckGradients(f, x).ok());
  const CheckReport report = CheckGradients(f, x, {.order = 2});
  REQUIRE_FALSE(report.ok());
  CHECK(report.mismatches[0].order == 2);
}

TEST_CASE("The checker finds one wrong element among many", "[check]") {
  const Tensor x =
      Cast(Arange(1000), GENERATE(DType::kFloat64, DType::kFloat32)) / 1000;
  const Function f =
      Cube([](const Tensor& v) { return Where(v > 0.9985, 0, 3 * v * v); });
  CHECK_FALSE(CheckGradients(f, x, {.max_elements = 4}).ok());
}

TEST_CASE("The checker finds a fault in a small gradient", "[check]") {
  const Tensor x = Point(GENERATE(DType::kFloat64, DType::kFloat32));
  const double scale = GENERATE(1e-3, 1e-6, 1e-12);
  const Function f = Cube([](const Tensor& v) { return 2 * v * v; });
  CAPTURE(scale, x.dtype());
  CHECK_FALSE(
      CheckGradients([&](const Tensor& v) { return scale * Sum(f(v)); }, x)
          .ok());
}

TEST_CASE("The checker passes right gradients that are hard to check",
          "[check]") {
  const Tensor x = Point(GENERATE(DType::kFloat64, DType::kFloat32));
  const Tensor counter = Variable(Scalar(0.0));
  const std::vector<Function> functions = {
      [](const Tensor& v) { return Sum(Tanh(MatMul(v, Transpose(v)))); },
      [](const Tensor& v) { return Sum(v * v) + 1e4; },
      [](const Tensor& v) { return Sum(Softmax(v)); },
      [](const Tensor& v) { return Exp(10 * v); },
      [](const Tensor& v) { return Sum(Sin(30 * v)); },
      [](const Tensor& v) { return 1e-9 * Sum(Sin(v)); },
      [](const Tensor& v) { return Square(v - 2) * (v - 2); },
      [](const Tensor& v) { return v / v; },
      [](const Tensor& v) { return Sum(Softmax(v), {1}) - 1; },
      [](const Tensor& v) { return Square(Sin(v)) + Square(Cos(v)) - 1; },
      [](const Tensor& v) { return Tanh(v + 9); },
      [](const Tensor& v) { return (v + 10) - v; },
      [](const Tensor& v) { return Relu(v - 0.499); },
      [](const Tensor& v) {
        return LogSoftmax(
            Where(v > 0, v, -std::numeric_limits<double>::infinity()));
      },
      [](const Tensor& v) {
        return v * v * RandomNormal(v.shape(), {.dtype = v.dtype()});
      },
      Trace([&](const Tensor& v) {
        Assign(counter, counter + 1);
        return v * v * Cast(counter, v.dtype());
      }),
  };
  for (size_t i = 0; i < functions.size(); ++i) {
    CAPTURE(i, x.dtype());
    CHECK_THAT(functions[i], HasCorrectGradients(x, {.order = 2}));
  }
  CHECK_THAT(counter, HasValues({1}));
}

TEST_CASE("The matcher takes any callable and shows the report", "[check]") {
  const Tensor x = Point(DType::kFloat64);
  CHECK_THAT(Tanh, HasCorrectGradients(x));
  CHECK_THAT([](const Tensor& v) { return v * v; }, HasCorrectGradients(x));
  const auto matcher = HasCorrectGradients(x);
  CHECK_FALSE(matcher.match(Cube(Square)));
  CHECK_THAT(matcher.describe(), ContainsSubstring("element [0, 0]"));
  CHECK_THROWS_MATCHES(CheckGradients(Neg, Arange(3)), Error,
                       ErrorSays({"no floating tensor"}));
}

}  // namespace
}  // namespace tapeflow::testing::check_gradients_test
