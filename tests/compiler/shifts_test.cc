// Vectors that move by one place inside a fused region.

#include <cstdint>
#include <limits>
#include <tuple>
#include <utility>

#include "tests/compiler/compiler_testing.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::shifts_test {
namespace {

Tensor Previous(T x, T edge) {
  return Concat({edge, Slice(x, 0, 0, x.size() - 1)});
}
Tensor Next(T x, T edge) { return Concat({Slice(x, 0, 1, x.size()), edge}); }

TEST_CASE("Shifts of one direction fuse, and give the eager bits",
          "[compiler][threads]") {
  const ScopedThreads threads(2);
  const int64_t size = GENERATE(3, 8, 9, 16, 31, 64, 129, 4096, 4097, 70000);
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  const auto shift = GENERATE(&Previous, &Next);
  CAPTURE(size, dtype, shift == &Next);
  const auto f = [&](In x) {
    const Tensor once = shift(x[0] * 2, x[1]);
    const Tensor twice = shift(Sin(once) + x[0], x[2]);
    return Tensors{once, shift(shift(twice, x[1]), x[2]) - twice,
                   shift(Flip(x[0], {0}), x[2]) * 3};
  };
  const Tensors x = {Normal({size}, dtype), Normal({1}, dtype),
                     Normal({1}, dtype)};
  const TracedGraph graph = Compiled(f, x);
  CHECK(CountOf(graph, "Fused") == 1);
  CHECK(CountOf(graph, "Concat") == 0);
  ExpectClose(Trace(f)(x), f(x), 0);
}

TEST_CASE("Shifts of both directions mix with sums and gradients",
          "[compiler]") {
  const int64_t size = GENERATE(5, 200, 9000);
  CAPTURE(size);
  const auto energy = [](In x) {
    Tensor u = x[0];
    for (int i = 0; i < 3; ++i)
      u = u + 0.1 * Tanh(Previous(u, x[1]) - 2 * u + Next(u, x[1]));
    return Mean(Square(Next(u, x[1]))) +
           Max(Previous(u * 2, Slice(u, 0, 0, 1)));
  };
  const Tensors x = {Normal({size}), Normal({1})};
  Compiled([&](In x) { return Tensors{energy(x)}; }, x);
  Compiled(Grad(energy), x);
}

TEST_CASE("A shift keeps infinities and NaN in their places", "[compiler]") {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const auto f = Trace([](T x, T edge) {
    return std::pair(Next(x * 2, edge), Sum(Previous(1 / x, edge)));
  });
  const auto [moved, sum] = f(Vec({1, kInf, 2, kNan}), Vec({7}));
  CHECK_THAT(moved, HasValues({kInf, 4, kNan, 7}));
  CHECK_THAT(sum, HasValues({8.5}));
}

TEST_CASE("What only resembles a shift is left alone", "[compiler]") {
  const auto f = [](In x) {
    const Tensor y = x[0] * 2;
    const Tensor z = Cast(x[2], DType::kFloat32) * 2 + 1;
    return Tensors{Concat({x[1], Slice(y, 0, 1, 9)}) + 1,
                   Concat({Slice(y, 0, 0, 8), x[1]}) + 1,
                   Concat({x[1], x[1], Slice(y, 0, 0, 7)}) + 1,
                   Previous(x[2] * 2, x[1]), z * z};
  };
  CHECK(CountOf(Compiled(f, {Normal({9}), Normal({1}), Normal({20})}),
                "Concat") == 4);
}

TEST_CASE("Each step of a scan starts its shifts at the edge", "[compiler]") {
  const int64_t size = GENERATE(7, 100, 300);
  CAPTURE(size);
  const auto loss = [](In x) {
    const auto step = [&](T y, T edge) {
      return std::pair(Tanh(Previous(y * x[0] * 0.3, edge) + Next(y, edge) / 3),
                       Sum(y));
    };
    return Mean(Scan(step, x[0], x[1]).second);
  };
  CHECK(CountOf(Compiled(Grad(loss), {Normal({size}), Normal({900, 1})}),
                "Scan") > 0);
}

}  // namespace
}  // namespace tapeflow::testing::shifts_test
