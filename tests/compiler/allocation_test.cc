#include <cstdint>
#include <utility>

#include "tests/compiler/compiler_testing.h"
#include "tests/support/allocations.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::allocation_test {
namespace {

TEST_CASE("A warm training step makes no allocation", "[compiler]") {
  constexpr DType kSingle = DType::kFloat32;
  const Tensors weights = Variable(Tensors{
      Normal({16, 64}, kSingle) / 4, Zeros({64}), Normal({64, 64}, kSingle) / 8,
      Zeros({64}), Normal({64, 1}, kSingle) / 8, Zeros({1})});
  const optim::Sgd sgd(weights);
  const auto loss = [](In w, T x, T y) {
    return Mean(Square(
        MatMul(Tanh(MatMul(Tanh(MatMul(x, w[0]) + w[1]), w[2]) + w[3]), w[4]) +
        w[5] - y));
  };
  const auto train = [&](T x, T y) {
    const auto [value, gradients] = ValueAndGrad(loss)(weights, x, y);
    sgd.Step(gradients);
    return value;
  };
  const auto step = Trace(train, {.recheck = false});
  const Tensor x = Normal({32, 16}, kSingle);
  const Tensor y = Normal({32, 1}, kSingle);
  const auto allocations_in = [](const auto& run) {
    const int64_t before = AllocationsSoFar();
    for (int i = 0; i < 20; ++i) run();
    return AllocationsSoFar() - before;
  };
  const float first_loss = step(x, y).item<float>();
  step(x, y);
  CHECK(allocations_in([&] { step(x, y); }) == 0);
  CHECK(step(x, y).item<float>() < first_loss);
  CHECK(allocations_in([&] { train(x, y); }) > 0);
}

TEST_CASE("Warm steps on a large table make no allocation", "[compiler]") {
  const Tensor table = Variable(Normal({5000, 32}));
  const optim::Sgd sgd(table);
  const auto loss = [](T w, T ids) { return Sum(Sin(Gather(w, ids))); };
  const auto step = Trace(
      [&](T ids) {
        sgd.Step(Grad(loss)(table, ids));
        Assign(table, Scatter(table, ids, 0));
      },
      {.recheck = false});
  // Both graphs are large enough to share an arena.
  const Tensors batches = {Arange(300), Arange(600)};
  const auto run = [&] {
    for (T ids : batches) step(ids);
  };
  run();
  run();
  const int64_t before = AllocationsSoFar();
  run();
  const int64_t after = AllocationsSoFar();
  CHECK(after == before);
}

TEST_CASE("A warm scan that carries nothing makes no allocation",
          "[compiler]") {
  const auto f = [](T xs) {
    const auto step = [](In carry, T x) { return std::pair(carry, Sin(x)); };
    return Scan(step, Tensors(), xs).second;
  };
  const auto traced = Trace(f, {.recheck = false});
  // It is too long to be unrolled.
  const Tensor xs = Normal({7000, 2});
  ExpectClose({traced(xs)}, {Sin(xs)});
  traced(xs);
  const int64_t before = AllocationsSoFar();
  traced(xs);
  const int64_t after = AllocationsSoFar();
  CHECK(after == before);
}

}  // namespace
}  // namespace tapeflow::testing::allocation_test
