#include <cstdint>

#include "tapeflow/tapeflow.h"
#include "tests/edge_cases/edge_case.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases::precision_test {
namespace {

TEST_CASE("Long float32 sums stay accurate along any axis", "[edge]") {
  ExpectValue("E115", [](X x) { return Sum(x, {0}); }, Ones({20'000'000, 2}),
              {2e7, 2e7});
  const Tensor data = Ones({4'000'000, 2});
  ExpectGradient("E116", [&](X b) { return 0.1 * (data + b); }, Zeros({2}),
                 {4e5, 4e5}, {.relative = 2e-6});
}

TEST_CASE("Nothing is narrowed silently", "[edge]") {
  const Tensor integers = Constant<int64_t>({3});
  ExpectValue("E118", [](X x) { return x * 0.1; }, Vec({1}), {0.1},
              {.relative = 0});
  ExpectError("E119", [](X x) { return x + Scalar(1.0); }, Ones({2}),
              {"Add", "float32", "float64"});
  ExpectError("E120", [](X x) { return x * 0.5; }, integers,
              {"Mul", "0.5", "int64"});
  ExpectError("E121", Grad([](X x) { return Sum(x); }), integers,
              {"Grad", "int64"});
  ExpectError("E121, forward", [](X x) { return Jvp(Neg, x, x).second; },
              integers, {"Jvp", "int64"});
  ExpectValue("E122", [](X x) { return x * 0.5; }, Scalar(1e-308), {5e-309});
}

TEST_CASE("Casts saturate, and pass gradients between floats", "[edge]") {
  ExpectValue("to uint8", [](X x) { return Cast(x, DType::kUInt8); },
              Vec({-5, 2.9, 300, kInf}), {0, 2, 255, 255});
  ExpectValue("to int32", [](X x) { return Cast(x, DType::kInt32); },
              Vec({-1e10, -2.9, 1e10}), {-2147483648.0, -2, 2147483647});
  ExpectGradient("through float32",
                 [](X x) { return Square(Cast(x, DType::kFloat32)); },
                 Vec({1.5, -2}), {3, -4});
  ExpectGradient(
      "through int32",
      [](X x) { return x * Cast(Cast(x, DType::kInt32), DType::kFloat64); },
      Vec({2.5}), {2});
}

}  // namespace
}  // namespace tapeflow::testing::edge_cases::precision_test
