// What a compiled graph does around its convolutions: transposes that cancel,
// epilogues, and weights that stay packed.

#include <algorithm>
#include <limits>
#include <vector>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/kept_weights.h"
#include "tests/compiler/compiler_testing.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::convolutions_test {
namespace {

namespace cpu = internal::cpu;

// As PyTorch and ONNX lay out images and weights.
Tensor ConvChannelsFirst(T x, T weights) {
  return MoveAxis(Conv2D(MoveAxis(x, 1, -1), Transpose(weights, {2, 3, 1, 0}),
                         {.padding = 1}),
                  -1, 1);
}

TEST_CASE("Transposes between convolutions cancel", "[compiler]") {
  const auto network = [](In x) {
    const Tensor a = Relu(ConvChannelsFirst(x[0], x[1]) + x[2]);
    const Tensor gated = a * Sigmoid(Mean(a, {2, 3}, {.keep_dims = true}));
    const Tensor joined = Concat({Slice(gated, 1, 0, 1), Slice(a, 1, 1, 4)}, 1);
    const Tensor larger =
        Pad(Gather(joined, Constant<int64_t>({0, 0, 1, 4}), 2),
            {{0, 0}, {0, 0}, {1, 0}, {0, 0}});
    return Max(ConvChannelsFirst(larger, x[1]) + a, {2, 3});
  };
  const Tensors x = {Normal({2, 4, 5, 6}), Normal({4, 4, 3, 3}),
                     Normal({4, 1, 1})};
  const TracedGraph graph =
      Compiled([&](In x) { return Tensors{network(x)}; }, x, /*fuse=*/false);
  // Only the three arguments are transposed.
  CHECK(CountOf(graph, "Transpose") == 3);
  Compiled(Grad([&](In x) { return Sum(Square(network(x))); }), x);
}

TEST_CASE("Sinking a transpose keeps the order of the axes", "[compiler]") {
  const Tensors x = {Normal({2, 3, 4, 5}), Normal({1, 1, 5, 6}),
                     Normal({3, 1, 1, 1, 1, 1})};
  Dims order = {0, 1, 2, 3};
  do {
    Compiled(
        [&](In x) {
          const Tensor y = Transpose(Conv2D(x[0], x[1]), order);
          return Tensors{Sum(y, {1}),
                         Min(y, {0, 2}),
                         y - Sum(y, {0, 1}),
                         y * x[2],
                         Concat({y, Ones(y.shape(), y.dtype())}, 2),
                         Transpose(Exp(y))};
        },
        x, /*fuse=*/false);
  } while (std::ranges::next_permutation(order).found);
}

TEST_CASE("A large convolution has its readers as an epilogue",
          "[compiler][threads]") {
  const auto layer = [](In x) {
    return Tensors{Relu(Conv2D(x[0], x[1], {.padding = 1}) + x[2] + x[3])};
  };
  // The first has many bands, and the second one band that threads share.
  for (const Dims& out : {Dims{2, 33, 31, 20}, Dims{1, 12, 12, 260}}) {
    Tensors x = {Normal({out[0], out[1], out[2], 3}), Normal({3, 3, 3, out[3]}),
                 Normal({out[3]}), Normal(out)};
    CHECK(Compiled(layer, x).nodes().size() == 1);
    // An infinite weight meets the padding, which has no value to multiply.
    x[1] =
        Where(x[1] == Max(x[1]), std::numeric_limits<double>::infinity(), x[1]);
    const Tensor y = Trace(FlatFunction(layer))(x)[0];
    CHECK_FALSE(Any(IsNan(y)).item<bool>());
    CHECK_THAT(y, IsCloseTo(layer(x)[0], 0));
    // These loops do not run pixel by pixel.
    Compiled(
        [](In x) { return Tensors{Sum(Square(Conv2D(x[0], x[1])), {1, 2})}; },
        {x[0], Normal({1, 1, 3, out[3]})});
  }
}

TEST_CASE("Packed weights follow their variable", "[compiler]") {
  const Tensor weights = Variable(Normal({5, 3, 3, 3}));
  const FlatFunction f = [&](In x) {
    const auto loss = [&](T x) {
      return Sum(Square(ConvChannelsFirst(x, weights)));
    };
    return Tensors{Grad(loss)(x[0])};
  };
  const auto traced = Trace(f);
  const optim::Sgd sgd(weights, {.learning_rate = 0.5});
  for (int call = 0; call < 24; ++call) {
    const Tensors x = {Normal({1 + call % 2, 3, 4, 4})};
    ExpectClose(traced(x), f(x));
    if (call == 3) Assign(weights, -2 * weights);
    // An optimizer writes in place if it can.
    if (call > 6) sgd.Step(OnesLike(weights));
  }
}

TEST_CASE("Weights are packed once, unless they keep changing", "[compiler]") {
  int packings = 0;
  const auto call = [&](cpu::WeightKeeper& keeper, Tensor weights) {
    keeper.Mark(weights);
    cpu::PackedWeights(weights, {1}, [&] { return Scalar(++packings); });
  };
  cpu::WeightKeeper keeper;
  cpu::WeightKeeper of_another_graph;
  Tensor weights = Normal({3, 4});
  for (int i = 0; i < 3; ++i) {
    call(keeper, Transpose(weights));
    call(of_another_graph, Transpose(weights));
  }
  CHECK(packings == 1);

  int held = 0;
  for (int i = 0; i < 200; ++i) {
    weights = Normal({3, 4});
    call(keeper, weights);
    if (!cpu::IsExclusive(weights)) ++held;
  }
  CHECK(held < 10);
  for (int i = 0; i < 100; ++i) call(keeper, weights);
  packings = 0;
  call(keeper, weights);
  CHECK(packings == 0);
}

TEST_CASE("Idle graphs do not each hold old weights", "[compiler]") {
  // As in training on pictures of many sizes, each of which has its own graph.
  std::vector<cpu::WeightKeeper> keepers(8);
  Tensors layouts;
  for (cpu::WeightKeeper& keeper : keepers) {
    Tensor weights = Transpose(Normal({3, 4}));
    keeper.Mark(weights);
    layouts.push_back(cpu::PackedWeights(
        weights, {1}, [&] { return cpu::Clone("Test", weights); }));
  }
  CHECK(std::ranges::count_if(layouts, cpu::IsExclusive) == 7);
}

TEST_CASE("Views of one buffer are packed apart", "[compiler]") {
  const Tensor weights = Variable(Normal({2, 3, 3, 3, 3}));
  Compiled(
      [&](In x) {
        return Tensors{Conv2D(x[0], weights[0]), Conv2D(x[0], weights[1]),
                       Conv2D(x[0], Transpose(weights[0])),
                       Conv2D(x[0], Slice(weights[0], 3, 0, 2))};
      },
      {Normal({1, 4, 4, 3})});
}

}  // namespace
}  // namespace tapeflow::testing::convolutions_test
