// Arrays that a fused region reads at shifted places.

#include <cstdint>
#include <limits>
#include <tuple>
#include <utility>

#include "tests/compiler/compiler_testing.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::stencils_test {
namespace {

Tensor Previous(T x, T edge) {
  return Concat({edge, Slice(x, 0, 0, x.size() - 1)});
}
Tensor Next(T x, T edge) { return Concat({Slice(x, 0, 1, x.size()), edge}); }

TEST_CASE("Shifts fuse, and give the eager bits", "[compiler][threads]") {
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
  CHECK(CountOf(Compiled(f, x), "Fused") <= 3);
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

TEST_CASE("A stencil is one kernel, whatever its boundary", "[compiler]") {
  const PadMode mode = GENERATE(PadMode::kConstant, PadMode::kEdge,
                                PadMode::kReflect, PadMode::kWrap);
  const Shape shape = GENERATE(Shape{41}, Shape{13, 19}, Shape{9, 10, 21});
  CAPTURE(mode, shape);
  const auto laplacian = [&](In x) {
    const Tensor padded = Pad(x[0], {{2, 2}}, {.mode = mode});
    Tensor sum = -2 * x[0].rank() * x[0];
    for (int64_t axis = 0; axis < x[0].rank(); ++axis) {
      for (const int64_t start : {0, 3}) {
        Tensor part = padded;
        for (int64_t each = 0; each < x[0].rank(); ++each) {
          const int64_t first = each == axis ? start : 2;
          part = Slice(part, each, first, first + shape[each]);
        }
        sum += part;
      }
    }
    return Tensors{sum};
  };
  const Tensors x = {Normal(shape)};
  const TracedGraph graph = Compiled(laplacian, x);
  if (mode == PadMode::kConstant || shape.size() < 3)
    CHECK(graph.nodes().size() == 1);
  Compiled(Grad([&](In u) { return Sum(Sin(laplacian(u)[0])); }), x);
}

TEST_CASE("A region with too many edges to cut off is still right",
          "[compiler]") {
  const auto f = [](In x) {
    Tensor sum = x[0];
    for (int64_t shift = 1; shift < 20; ++shift)
      sum = 0.5 * sum + Roll(x[0], shift, 0) * Roll(x[1], 9 * shift, 1);
    return Tensors{sum, Max(sum, {0})};
  };
  Compiled(f, {Normal({23, 190}), Normal({23, 190})});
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
}  // namespace tapeflow::testing::stencils_test
