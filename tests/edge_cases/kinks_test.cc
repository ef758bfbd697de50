
#include "tapeflow/tapeflow.h"
#include "tests/edge_cases/edge_case.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases::kinks_test {
namespace {

TEST_CASE("Powers at a zero or negative base", "[edge]") {
  const Function polynomial = [](X x) { return Pow(x, Vec({0, 1, 2})); };
  const Function power = [](X x) { return Pow(At(x, 0), At(x, 1)); };
  ExpectGradient("E19", polynomial, Scalar(0.0), {1});
  ExpectHessian("E20", polynomial, Scalar(0.0), {2});
  ExpectGradient("E21", power, Vec({0, 2}), {0, 0});
  ExpectGradient("E22", power, Vec({0, 1}), {1, 0});
  ExpectHessian("E23", [](X y) { return Pow(0, y); }, Scalar(2.0), {0});
  ExpectGradient("E24", power, Vec({-2, 3}), {12, kNan});
  ExpectGradient("E25", [](X x) { return Pow(x, 0.5); }, Scalar(0.0), {kInf});
  // xʸ is smooth at (2, 0), although its slope in x is 0 there.
  ExpectHessian("zero exponent", power, Vec({2, 0}),
                {0, 0.5, 0.5, 0.4804530139182014});
}

TEST_CASE("Ties share the gradient", "[edge]") {
  constexpr double kThird = 1.0 / 3;
  ExpectGradient("E26", [](X x) { return Maximum(At(x, 0), At(x, 1)); },
                 Vec({1, 1}), {0.5, 0.5});
  ExpectGradient("E26, Minimum",
                 [](X x) { return Minimum(At(x, 0), At(x, 1)); }, Vec({1, 1}),
                 {0.5, 0.5});
  ExpectGradient("E27", [](X x) { return Max(x); }, Vec({1, 3, 3, 3}),
                 {0, kThird, kThird, kThird});
  ExpectGradient("E27, Min", [](X x) { return Min(x); }, Vec({1, 3, 1}),
                 {0.5, 0, 0.5});
}

TEST_CASE("Slopes at kinks", "[edge]") {
  ExpectGradient("E28", Relu, Scalar(0.0), {0});
  ExpectGradient("E29", Abs, Scalar(0.0), {0});
  ExpectGradient("E30", [](X x) { return Clamp(x, 0, 1); }, Vec({0, 1, 2}),
                 {1, 1, 0});
  ExpectGradient("E31", [](X x) { return Maximum(x, 0) + Log1p(Exp(-Abs(x))); },
                 Scalar(0.0), {0.5});
}

TEST_CASE("Piecewise ops pass NaN on", "[edge]") {
  const Tensor x = Vec({1, kNan, 3});
  ExpectValue("E34", [](X a) { return Max(a); }, x, {kNan});
  ExpectValue("E34, Min", [](X a) { return Min(a); }, x, {kNan});
  ExpectValue("E35", Relu, x, {1, kNan, 3});
  ExpectValue("ArgMax", [](X a) { return ArgMax(a); }, x, {1});
  ExpectValue("Maximum", [](X a) { return Maximum(2, a); }, x, {2, kNan, 3});
  ExpectValue("Minimum", [](X a) { return Minimum(a, 2); }, x, {1, kNan, 2});
  ExpectValue("Clamp", [](X a) { return Clamp(a, 0, 2); }, x, {1, kNan, 2});
  ExpectValue("Sign", Sign, x, {1, kNan, 1});
}

}  // namespace
}  // namespace tapeflow::testing::edge_cases::kinks_test
