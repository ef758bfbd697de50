// Optimizers on float16 and bfloat16 parameters.

#include <cmath>
#include <utility>

#include "tests/distributed/parallel/two_components.h"

namespace tapeflow::testing::mixed_precision_test {
namespace {

using internal::Optimizer;

constexpr DType kWide = DType::kFloat32;

Optimizer MakeOptimizer(int kind, const Tensor& w) {
  switch (kind) {
    case 0:
      return optim::Sgd(w, {.learning_rate = 1e-4});
    case 1:
      return optim::Sgd(w, {.learning_rate = 1e-4,
                            .momentum = 0.9,
                            .weight_decay = 0.1,
                            .clip_norm = 2});
    case 2:
      return optim::AdamW(w, {.learning_rate = 1e-4, .clip_value = 0.5});
    default:
      return optim::Adam(w, {.learning_rate = 1e-4, .lazy_moments = true});
  }
}

// Its first row is zeros.
Tensor Waves(int phase, DType dtype) {
  const Tensor i = Reshape(Cast(Arange(3000), kWide), {3, 1000});
  return Cast(Where(i < 1000, 0, Sin(i + phase)), dtype);
}

const Tensor& MasterOf(const Optimizer& optimizer) {
  return optimizer.state().master.at("");
}

TEST_CASE(
    "A master copy follows a float32 run, and its parameter is that rounded",
    "[optim]") {
  const DType dtype = GENERATE(DType::kFloat16, DType::kBFloat16);
  const int kind = GENERATE(0, 1, 2, 3);
  CAPTURE(dtype, kind);
  const Tensor w = Variable(Waves(0, dtype) + 1);
  const Tensor wide = Variable(Cast(w, kWide));
  const Optimizer mixed = MakeOptimizer(kind, w);
  const Optimizer plain = MakeOptimizer(kind, wide);
  CHECK(plain.state().master.empty());
  const auto traced = Trace([&](const Tensor& g) { mixed.Step(g, Sum(g)); });
  for (int i = 0; i < 6; ++i) {
    const Tensor g = Waves(i, dtype);
    if (i == 2) {
      // A part of the parameter is assigned, and the rest keeps its master
      // copy.
      const Tensor is_new = Waves(7, kWide) > 0;
      Assign(w, Where(is_new, 5, w));
      Assign(wide, Where(is_new, 5, wide));
    }
    if (i % 3 == 0) mixed.Step(g);
    if (i % 3 == 1) mixed.Step(Cast(g, kWide));
    if (i % 3 == 2) traced(g);
    plain.Step(Cast(g, kWide));
  }
  CHECK_THAT(MasterOf(mixed), IsCloseTo(wide, 1e-6, 1e-9));
  CHECK_THAT(w, IsCloseTo(Cast(MasterOf(mixed), dtype), 0));
}

TEST_CASE("Updates too small for bfloat16 add up, and survive a checkpoint",
          "[optim]") {
  const auto run = [](int steps, bool resumes) {
    const Tensor w = Variable(Ones({2}, DType::kBFloat16));
    const optim::Adam adam(w, {.learning_rate = 1e-3});
    const std::pair state(w, adam.state());
    if (resumes) LoadInto("mem://mixed", state);
    for (int i = 0; i < steps; ++i) adam.Step(w * 1);
    SaveAll("mem://mixed", state);
    CHECK(adam.state().second_moment.at("").dtype() == kWide);
    return std::pair(w, MasterOf(adam));
  };
  const auto [w, master] = run(20, false);
  CHECK_THAT(Cast(w, kWide), HasValues({0.98, 0.98}, 1e-3));
  run(7, false);
  CHECK_THAT(run(13, true).second, IsCloseTo(master, 0));
}

TEST_CASE("A step past the largest float16 is refused and changes nothing",
          "[optim]") {
  const Tensor w = Variable(Cast(Vec({1, 65504, -INFINITY}), DType::kFloat16));
  const optim::Sgd sgd(w, {.learning_rate = 100});
  const Tensor down = Full({3}, -1, DType::kFloat16);
  const auto traced = Trace([&](const Tensor& g) { sgd.Step(g); });
  CHECK_REFUSED(sgd.Step(down), "the new value is infinite");
  CHECK_REFUSED(traced(down), "the new value is infinite");
  CHECK_REFUSED(sgd.Step(down * NAN), "the gradient is NaN");
  CHECK_REFUSED(sgd.Step(Ones({3}, DType::kBFloat16)),
                "its gradient is bfloat16");
  CHECK_THAT(MasterOf(sgd), HasValues({1, 65504, -INFINITY}, 0));
  sgd.Step(-down);
  CHECK_THAT(MasterOf(sgd), HasValues({-99, 65404, -INFINITY}, 0));

  // The norm of this gradient is too large for float16.
  const Tensor v = Variable(Zeros({4}, DType::kFloat16));
  optim::Sgd(v, {.learning_rate = 1, .clip_norm = 1})
      .Step(Full({4}, 60000, DType::kFloat16));
  CHECK_THAT(Cast(v, kWide), HasValues({-0.5, -0.5, -0.5, -0.5}, 0));
}

TEST_CASE("Rows of a narrow table are updated from their gradient", "[optim]") {
  const Tensor table = Variable(Ones({20000, 8}, DType::kBFloat16));
  const Tensor ids = Constant<int64_t>({7, 42, 7});
  const optim::Sgd sgd(table, {.learning_rate = 0.25});
  const auto total = [&](const Tensor& t) { return Sum(Gather(t, ids)); };
  sgd.Step(Grad(total)(table));
  // In float32 the gradient holds only its rows.
  sgd.Step(Grad(total)(Cast(table, kWide)));
  const Tensor rows = Gather(table, Constant<int64_t>({6, 7, 42}));
  CHECK_THAT(Mean(Cast(rows, kWide), {1}), HasValues({1, 0, 0.5}, 0));
}

TEST_CASE("A master copy is beside its parameter", "[threads]") {
  const TwoComponents on;
  for (const Device& device : {on.second, Device(on.both)}) {
    const Tensor w = Variable(CopyTo(Ones({2}, DType::kBFloat16), device));
    const optim::Sgd sgd(w, {.learning_rate = 0x1p-12, .momentum = 0.5});
    const auto step = [&] { sgd.Step(w * 1); };
    step();
    Trace(step)();
    CHECK(MasterOf(sgd).device() == device);
    CHECK_THAT(MasterOf(sgd), IsCloseTo(Full({2}, 1 - 2.5F * 0x1p-12F), 0));
  }
}

}  // namespace
}  // namespace tapeflow::testing::mixed_precision_test
