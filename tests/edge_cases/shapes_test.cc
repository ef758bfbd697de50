#include <cstdint>

#include "tapeflow/tapeflow.h"
#include "tests/edge_cases/edge_case.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases::shapes_test {
namespace {

TEST_CASE("Repeated, negative and bad indices", "[edge]") {
  const Tensor point = Vec({1, 2, 3});
  ExpectGradient("E67",
                 [](X x) {
                   return Vec({1, 2, 4}) *
                          Gather(x, Constant<int64_t>({0, 0, 2}));
                 },
                 point, {3, 0, 4});
  ExpectGradient("E68",
                 [](X x) { return Gather(x, Constant<int64_t>({-1, 2})); },
                 point, {0, 0, 2});
  ExpectError("E69", [](X x) { return Gather(x, Constant<int64_t>({3})); },
              point, {"Gather", "index 3", "size 3"});
  ExpectError("E71",
              [](X x) { return SoftmaxCrossEntropy(x, Scalar(int64_t{2})); },
              Vec({0, 0}), {"labels from 0 to 1", "got 2"});
}

TEST_CASE("A gradient undoes broadcasting", "[edge]") {
  const Tensor column = Constant<double>({1, 2}, {2, 1});
  ExpectGradient("E72", [](X b) { return Zeros({2, 0}, DType::kFloat64) + b; },
                 column, {0, 0});
  ExpectGradient("E73",
                 [](X b) { return Ones({2, 1, 3}, DType::kFloat64) * b; },
                 column, {6, 6});
}

TEST_CASE("Reductions of nothing", "[edge]") {
  const Tensor empty = Zeros({0}, DType::kFloat64);
  ExpectValue(
      "E74", [](X x) { return MatMul(Reshape(x, {2, 0}), Reshape(x, {0, 3})); },
      empty, {0, 0, 0, 0, 0, 0});
  ExpectValue("E75", [](X x) { return Prod(x); }, empty, {1});
  ExpectValue("E76", [](X x) { return Mean(x); }, empty, {kNan});
  ExpectError("E77", [](X x) { return Max(x); }, empty, {"Max", "empty"});
  ExpectValue("E78", [](X x) { return LogSumExp(x); }, empty, {-kInf});
}

}  // namespace
}  // namespace tapeflow::testing::edge_cases::shapes_test
