
#include "tapeflow/tapeflow.h"
#include "tests/edge_cases/edge_case.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases::zero_rule_test {
namespace {

TEST_CASE("A branch that is not chosen reaches no derivative", "[edge]") {
  ExpectGradient("E1", [](X x) { return Where(x > 0, Sqrt(x), x); },
                 Vec({-4, 0, 9}), {1, 1, 1.0 / 6});
  ExpectGradient("E2", [](X x) { return Where(x < 10, Exp(x), 1); },
                 Vec({0, 1000}), {1, 0});
  ExpectHessian("E3", [](X x) { return Where(x > 0, Sqrt(x), x * x); },
                Scalar(-3.0), {2});
  ExpectGradient("E4", [](X x) { return Where(x < 0, 7, x * x); }, Scalar(3.0),
                 {6});
  ExpectGradient("E5", [](X x) { return At(Log(x), 1); }, Vec({0, 2}),
                 {0, 0.5});
  ExpectGradient(
      "E6",
      [](X w) {
        const Tensor data = Constant<double>({1, 2, kNan, 4}, {2, 2});
        return Where(Constant<bool>({true, false}), MatMul(data, w), 0);
      },
      Vec({1, 1}), {1, 2});
}

TEST_CASE("Zero times infinity is zero in the chain rule", "[edge]") {
  ExpectGradient("E7", [](X v) { return Sqrt(Maximum(v, 0)); }, Scalar(-0.01),
                 {0});
  ExpectGradient("E8", [](X x) { return Sqrt(0 * x); }, Scalar(1.0), {0});
  ExpectGradient("E13", [](X x) { return Sqrt(Sum(x * x)); }, Vec({0, 0}),
                 {0, 0});
}

TEST_CASE("The zero rule hides nothing that is used", "[edge]") {
  ExpectGradient("E9", Sqrt, Vec({0, -1, 4}), {kInf, kNan, 0.25});
  ExpectHessian("E10", [](X x) { return Square(Sqrt(1 + x) - 1); }, Scalar(0.0),
                {0.5});
}

TEST_CASE("Only the chain products absorb infinity", "[edge]") {
  const Tensor x = Vec({kInf, kNan, 2});
  ExpectValue("Mul", [](X a) { return a * 0; }, x, {kNan, kNan, 0});
  ExpectValue("ChainMul", [](X a) { return ChainMul(a, 0); }, x, {0, 0, 0});
  ExpectValue("MatMul", [](X a) { return MatMul(a, Vec({0, 0, 3})); }, x,
              {kNan});
  ExpectValue("ChainMatMul", [](X a) { return ChainMatMul(a, Vec({0, 0, 3})); },
              x, {6});
  ExpectValue("ChainMatMul, used",
              [](X a) { return ChainMatMul(a, Vec({1, 0, 3})); }, x, {kInf});
}

TEST_CASE("Products with zeros have their polynomial derivatives", "[edge]") {
  const Function product = [](X x) { return Prod(x); };
  ExpectGradient("E36", product, Vec({2, 0, 3}), {0, 6, 0});
  ExpectHessian("E37", product, Vec({0, 0, 3}), {0, 3, 0, 3, 0, 0, 0, 0, 0});
  ExpectGradient("E38", [](X x) { return CumProd(x); }, Vec({2, 0, 3}),
                 {1, 8, 0});
  ExpectGradient("E39", product, Vec({1e-200, 1e-200, 5}), {5e-200, 5e-200, 0});
}

TEST_CASE("The zero rule holds in an outer product", "[edge]") {
  const Tensor column = Constant<double>({0, 1, 1, 1, 1}, {5, 1});
  const Tensor row = Constant<double>({kInf, 1, 1, 1, 1}, {1, 5});
  ExpectValue("outer", [&](X x) { return Slice(ChainMatMul(x, row), 1, 0, 1); },
              column, {0, kInf, kInf, kInf, kInf});
}

}  // namespace
}  // namespace tapeflow::testing::edge_cases::zero_rule_test
