#include <array>
#include <cstdint>
#include <iomanip>
#include <sstream>
#include <string>
#include <vector>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/pool.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::tensor_test {
namespace {

std::string Printed(const Tensor& x) {
  std::ostringstream out;
  out << std::setprecision(3) << x;
  return out.str();
}

const double* AddressOf(const Tensor& x) {
  return internal::cpu::Data<double>(x);
}

TEST_CASE("Tensors are made with the stated shape and dtype", "[tensor]") {
  CHECK(Constant<double>({7}, {}).type() == TensorType{DType::kFloat64, {}});
  CHECK(Constant(std::array{1, 2, 3}).type() == TensorType{DType::kInt32, {3}});
  CHECK(Scalar(2.5F).item<float>() == 2.5F);
  CHECK_THAT(Zeros({2}), IsCloseTo(Constant<float>({0, 0})));
  CHECK_THAT(Full({2}, 0.5), IsCloseTo(Vec({0.5, 0.5})));
  CHECK_THAT(Full({1}, 3, DType::kUInt8), IsCloseTo(Constant<uint8_t>({3})));
  CHECK_THAT(Eye(2, DType::kFloat64),
             IsCloseTo(Constant<double>({1, 0, 0, 1}, {2, 2})));
  CHECK(Eye(0).shape() == Shape{0, 0});
  CHECK_THAT(Arange(5, -1, -2), IsCloseTo(Constant<int64_t>({5, 3, 1})));
  CHECK_THAT(Arange(0, 1, 0.375), IsCloseTo(Vec({0, 0.375, 0.75})));
  CHECK(Arange(3, 3).shape() == Shape{0});
}

TEST_CASE("A tensor keeps its values", "[tensor]") {
  std::vector<double> source = {1, 2};
  Tensor x = Constant(source);
  source[0] = 9;
  const Tensor copy = x;
  x += 1;
  x *= x;
  CHECK_THAT(copy, HasValues({1, 2}));
  CHECK_THAT(x, HasValues({4, 9}));
}

TEST_CASE("Views share their base's memory and keep it alive", "[tensor]") {
  Tensor x = Constant<double>({0, 1, 2, 3, 4, 5}, {2, 3});
  const double* base = AddressOf(x);
  CHECK(AddressOf(Reshape(x, {3, 2})) == base);
  CHECK(AddressOf(Transpose(x)) == base);
  CHECK(AddressOf(BroadcastTo(x, {4, 2, 3})) == base);
  CHECK(AddressOf(Reshape(Transpose(x), {3, 1, 2})) == base);
  const Tensor column = Slice(x, 1, 2, 3);
  CHECK(AddressOf(column) == base + 2);
  x = Tensor();
  x = Full({2, 3}, 9.0);
  CHECK_THAT(column, HasValues({2, 5}));
}

TEST_CASE("Tensors print as nested lists", "[tensor]") {
  CHECK(Printed(Scalar(1.0 / 3)) == "Tensor(0.333, shape=[], dtype=float64)");
  CHECK(Printed(Constant<uint8_t>({65})) ==
        "Tensor([65], shape=[1], dtype=uint8)");
  CHECK(Printed(Arange(2) > 0) ==
        "Tensor([false, true], shape=[2], dtype=bool)");
  CHECK(Printed(Constant<int32_t>({1, 20, 3, 4}, {2, 2})) ==
        "Tensor([[ 1, 20],\n        [ 3,  4]], shape=[2, 2], dtype=int32)");
  CHECK(Printed(Arange(2000)) ==
        "Tensor([0, 1, 2, ..., 1997, 1998, 1999], shape=[2000], dtype=int64)");
  CHECK(Printed(Zeros({2, 0})) == "Tensor([], shape=[2, 0], dtype=float32)");
  CHECK(Printed(Tensor()) == "Tensor(undefined)");
}

TEST_CASE("Draws depend on the seed and on the draws before", "[random]") {
  SetSeed(5);
  const std::vector<double> first = Values(RandomUniform({9}));
  CHECK(Values(RandomUniform({9})) != first);
  SetSeed(6);
  CHECK(Values(RandomUniform({9})) != first);
  SetSeed(5);
  CHECK_THROWS_AS(RandomUniform({-1}), Error);
  const Generator own(5);
  CHECK(Values(RandomUniform({9}, {.generator = &own})) == first);
  CHECK(Values(RandomUniform({9})) == first);
}

TEST_CASE("Draws are the same at any thread count", "[random][threads]") {
  const auto draw = GENERATE(&RandomUniform, &RandomNormal);
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  std::vector<Tensor> draws;
  for (const int threads : {1, 2, 3}) {
    const ScopedThreads scoped(threads);
    const Generator generator(11);
    draws.push_back(draw({70001}, {dtype, &generator}));
  }
  CHECK_THAT(draws[1], IsCloseTo(draws[0], 0));
  CHECK_THAT(draws[2], IsCloseTo(draws[0], 0));
}

TEST_CASE("Under Vmap each example gets its own draw", "[random]") {
  SetSeed(1);
  const Tensor draws =
      Vmap([](const Tensor& x) { return x + RandomUniform({4}); })(Zeros({2}));
  REQUIRE(draws.shape() == Shape{2, 4});
  CHECK(Values(Slice(draws, 0, 0, 1)) != Values(Slice(draws, 0, 1, 2)));
}

TEST_CASE("Narrow integers are summed without a wide copy", "[tensor]") {
  const Tensor bytes = Full({1 << 16}, 255, DType::kUInt8);
  const Tensor numbers =
      BroadcastTo(Constant<int32_t>({-3, 1 << 30}), {1 << 16, 2});
  internal::pool::ResetPeak();
  const int64_t before = internal::pool::CurrentUsage().large;
  CHECK_THAT(Sum(bytes), HasValues({255 * 0x1p16}));
  CHECK_THAT(Sum(numbers, {0}), HasValues({-3 * 0x1p16, 0x1p46}));
  CHECK(internal::pool::CurrentUsage().large_peak == before);
}

}  // namespace
}  // namespace tapeflow::testing::tensor_test
