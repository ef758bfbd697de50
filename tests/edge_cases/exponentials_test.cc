#include <cstdint>
#include <numbers>

#include "tapeflow/tapeflow.h"
#include "tests/edge_cases/edge_case.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases::exponentials_test {
namespace {

Tensor LogSumExpOfAll(X x) { return LogSumExp(x); }
Tensor LossOfClass0(X x) { return SoftmaxCrossEntropy(x, Scalar(int64_t{0})); }

TEST_CASE("Log-sum-exp of infinite and huge logits", "[edge]") {
  ExpectValue("E40", LogSumExpOfAll, Vec({-kInf, -kInf}), {-kInf});
  ExpectGradient("E41", LogSumExpOfAll, Vec({-kInf, -kInf}), {0, 0});
  ExpectGradient("E42",
                 [](X x) {
                   const Tensor first_two =
                       LogSumExp(Slice(x, 0, 0, 2), {0}, {.keep_dims = true});
                   return LogSumExp(Concat({first_two, Slice(x, 0, 2, 3)}));
                 },
                 Vec({-kInf, -kInf, 2}), {0, 0, 1});
  ExpectGradient("E43", LogSumExpOfAll, Vec({kInf, 1}), {1, 0});
  ExpectGradient("E44", LogSumExpOfAll, Vec({1e17, 1e17}), {0.5, 0.5});
  ExpectHessian("E62", LogSumExpOfAll, Vec({1, 1}), {0.25, -0.25, -0.25, 0.25});
}

TEST_CASE("Masked logits drop out of softmax", "[edge]") {
  const Tensor masked = Vec({-kInf, -kInf});
  ExpectValue("E45", [](X x) { return Softmax(x); }, masked, {0, 0});
  ExpectGradient("E45", [](X x) { return At(Softmax(x), 0); }, masked, {0, 0});
  ExpectValue("LogSoftmax", [](X x) { return LogSoftmax(x); }, masked,
              {-kInf, -kInf});
  ExpectGradient("LogSoftmax", [](X x) { return At(LogSoftmax(x), 0); }, masked,
                 {0, 0});
  ExpectGradient("E46", [](X x) { return At(Softmax(x), 0); },
                 Vec({0, -kInf, 0}), {0.25, 0, -0.25});
}

TEST_CASE("Cross-entropy at its corners", "[edge]") {
  ExpectValue("E47", [](X x) { return SoftmaxCrossEntropy(x, Vec({1, 0, 0})); },
              Vec({0, -kInf, 0}), {std::numbers::ln2});
  ExpectValue("E48", LossOfClass0, Vec({1e17, 1e17}), {std::numbers::ln2});
  ExpectHessian("E58", LossOfClass0, Vec({0, 0}), {0.25, -0.25, -0.25, 0.25});
  ExpectGradient("E61", [](X x) { return SoftmaxCrossEntropy(x, Vec({2, 0})); },
                 Vec({0, 0}), {-1, 1});
}

TEST_CASE("Tails neither overflow nor cancel", "[edge]") {
  ExpectValue("E49", [](X x) { return Softplus(x) - Vec({0, 25, 800}); },
              Vec({-800, 25, 800}), {0, 1.3888e-11, 0}, {.absolute = 4e-15});
  ExpectHessian("E50", Softplus, Vec({0, 800}), {0.25, 0, 0, 0});
  ExpectGradient("E51", Sigmoid, Vec({-800, 40}), {0, 0}, {.absolute = 1e-15});
  ExpectGradient("E52", Tanh, Vec({20, 800}), {0, 0}, {.absolute = 1e-15});
  ExpectGradient("E54", [](X x) { return 1 / (1 + Exp(-x)); }, Scalar(-800.0),
                 {0});
  ExpectGradient("E55", [](X y) { return 1e-200 / y; }, Scalar(1e-200),
                 {-1e200});
}

}  // namespace
}  // namespace tapeflow::testing::edge_cases::exponentials_test
