// What the op table does not show of float16 and bfloat16.

#include <cmath>
#include <cstdint>
#include <sstream>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "src/graph/tracer.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::narrow_test {
namespace {

constexpr DType kHalf = DType::kFloat16;
constexpr DType kBrain = DType::kBFloat16;
using TensorFunction = Callable<Tensor(const Tensor&)>;

Tensor Half(std::initializer_list<double> x) { return Cast(Vec(x), kHalf); }
Tensor Single(const Tensor& x) { return Cast(x, DType::kFloat32); }

// f(x) is exactly its result in float32, rounded.
void CheckRoundsOnce(const TensorFunction& f, const Tensor& x) {
  CHECK_THAT(f(x), IsCloseTo(Cast(f(Single(x)), x.dtype()), 0));
}

TEST_CASE("Sums and counts of narrow numbers have the range of float32",
          "[narrow]") {
  const Tensor x = Full({100'000}, 3, kHalf);
  CHECK(Mean(x).item<float>() == 3);
  CHECK(Variance(x).item<float>() == 0);
  CHECK(Norm(x, kAllAxes, {.order = 3}).item<float>() == 139.25);
  CHECK(Sum(Ones({1000}, kBrain)).item<float>() == 1000);
  CHECK(CumSum(Ones({1000}, kBrain)).ToVector<float>().back() == 1000);
  // The 70,000 ties share the gradient.
  const TensorFunction largest = [](const Tensor& y) { return Max(y) * 70; };
  CHECK_THAT(Grad(largest)(Ones({70'000}, kHalf)),
             IsCloseTo(Full({70'000}, 0.001, kHalf), 0));
}

TEST_CASE("A number in narrow arithmetic is a float32", "[narrow]") {
  const Tensor x = Half({0.5, 1000});
  CHECK_THAT(x / 100'000, IsCloseTo(Half({5e-6, 0.01}), 0));
  CHECK_THAT(1e-8 * x, IsCloseTo(Half({0, 1e-5}), 0));
  CHECK(Ldexp(Half({0x1p-20}), Constant<int32_t>({30})).item<float>() == 1024);
}

TEST_CASE("A narrow element equals the number that it was made from",
          "[narrow]") {
  for (const DType dtype : {kHalf, kBrain}) {
    const Tensor x = Cast(Vec({0, 0.1, 1000, INFINITY}), dtype);
    CHECK_THAT(x == 0.1, HasValues({0, 1, 0, 0}));
    CHECK_THAT(0.1 != x, HasValues({1, 0, 1, 1}));
    CHECK_THAT(x <= 0.1, HasValues({1, 1, 0, 0}));
    CHECK_THAT(x >= 0.1, HasValues({0, 1, 1, 1}));
    CHECK_THAT(x > 999.9, HasValues({0, 0, 0, 1}));
    CHECK_THAT(1000.1 > x, HasValues({1, 1, 0, 0}));
    CHECK(SearchSorted(x, 1000.1).item<int64_t>() == 2);
    // These are beyond the range of float16.
    CHECK_THAT(x < 1e-10, HasValues({1, 0, 0, 0}));
    CHECK_THAT(x > 1e5, HasValues({0, 0, 0, 1}));
  }
}

TEST_CASE("A narrow gradient is rounded once however many uses it sums",
          "[narrow]") {
  // A sum of ones in bfloat16 stops at 256.
  constexpr int kUses = 300;
  const Tensor first = Constant<int64_t>({0, 0});
  const TensorFunction unrolled = [&](const Tensor& w) {
    const Tensor tied = -w;
    Tensor total = Scalar(0.0F);
    for (int i = 0; i < kUses / 3; ++i)
      total = total + Sum(Single(Gather(w, first))) - Sum(Single(tied));
    for (int i = 0; i < kUses; ++i)
      total = total + Sum(Single(w)) + Sum(Single(tied));
    return total;
  };
  const TensorFunction scanned = [](const Tensor& w) {
    const auto step = [&](const Tensor& total, const Tensor& /*index*/) {
      return std::pair(total + Sum(Single(w)), std::tuple());
    };
    return Scan(step, Scalar(0.0F), kUses).first;
  };
  const Tensor expected = Full({1}, kUses, kBrain);
  CHECK_THAT(Grad(unrolled)(Ones({1}, kBrain)), IsCloseTo(expected, 0));
  CHECK_THAT(Grad(scanned)(Ones({1}, kBrain)), IsCloseTo(expected, 0));
  CHECK_THAT(Trace(Grad(scanned))(Ones({1}, kBrain)), IsCloseTo(expected, 0));
}

TEST_CASE("A narrow BatchNorm's running statistics reach the batch's",
          "[narrow]") {
  for (const DType dtype : {kHalf, kBrain}) {
    const nn::BatchNorm layer(1, {.dtype = dtype});
    const Tensor x = Cast(Constant<float>({0, 512}, {2, 1}), dtype);
    for (int step = 0; step < 120; ++step) layer(x, nn::Phase::kTraining);
    CHECK(std::abs(layer.running_mean.value.item<float>() - 256) < 0.01);
    CHECK(std::abs(layer.running_variance.value.item<float>() - 0x1p17) < 1);
    CHECK_THAT(Reshape(layer(x, nn::Phase::kEvaluation), {2}),
               IsCloseTo(Cast(Vec({-1, 1}) / std::sqrt(2), dtype), 0));
  }
}

TEST_CASE("Narrow tensors mix with no other dtype", "[narrow]") {
  const Tensor x = Half({1, 2, 3});
  for (const Tensor& other : {Single(x), Cast(x, kBrain)}) {
    CHECK_REFUSED(x + other, "Add", "one dtype", "float16[3]");
    CHECK_REFUSED(other * x, "Mul", "one dtype", "float16[3]");
    CHECK_REFUSED(Clamp(x, other, 5), "Clamp", "one dtype");
    CHECK_REFUSED(Clamp(other, 0, x), "Clamp", "one dtype");
    CHECK_REFUSED(Cross(x, other), "Cross", "one dtype");
    CHECK_REFUSED(Concat({x, other}), "Concat");
    CHECK_REFUSED(RmsNorm(x, other), "RmsNorm");
    CHECK_REFUSED(Interp(0.5, x, other), "Interp", "one dtype");
    CHECK_REFUSED(Assign(Variable(x), other), "Assign");
  }
  CHECK_REFUSED(x.ToVector<double>(), "float16");
}

TEST_CASE("Reading and writing rows widens no more than those", "[narrow]") {
  const Tensor table = Cast(Reshape(Arange(400), {100, 4}), kHalf);
  const Tensor rows = Constant<int64_t>({7, -1, 7, 7, 3, 99}, {2, 3});
  const Tensor terms = Cast(Reshape(Sin(Arange(24.0)), {2, 3, 4}), kHalf);
  const TensorFunction added = [&](const Tensor& x) {
    return ScatterAdd(x, rows, Cast(terms, x.dtype()));
  };
  const TensorFunction gradient = [&](const Tensor& x) {
    return Grad(TensorFunction([&](const Tensor& at) {
      return Sum(Gather(at, rows) * Cast(terms, x.dtype()));
    }))(x);
  };
  const TensorFunction written = [&](const Tensor& x) {
    return Concat({Scatter(x, rows, 5), Pad(x, {{1, 1}, {0, 0}})});
  };
  for (const TensorFunction& f : {added, gradient, written}) {
    CheckRoundsOnce(f, table);
    CHECK_THAT(Vmap(f)(Stack({table, table})),
               IsCloseTo(Stack({f(table), f(table)}), 0));
    const internal::Graph graph = internal::TraceGraph(
        {internal::ValueLike(table)},
        [&](absl::Span<const Tensor> x) { return std::vector{f(x[0])}; });
    for (const internal::Graph::Value& value : graph.values) {
      if (value.type.dtype == DType::kFloat32)
        CHECK(value.type.shape.num_elements() <= terms.size());
    }
  }
  const TensorFunction loss = [&](const Tensor& y) {
    return Sum(ScatterAdd(table, rows, y) * table);
  };
  CHECK_THAT(Grad(loss)(terms), IsCloseTo(Gather(table, rows), 0));
  CHECK_REFUSED(ScatterAdd(table, Constant<int64_t>({100}), 1), "ScatterAdd",
                "index 100");
}

TEST_CASE("Narrow draws are those of float32, rounded", "[narrow]") {
  const auto draw = [](const nn::Initializer& f, DType dtype) {
    const Generator generator(5);
    return f({100, 100}, {dtype, &generator});
  };
  for (const DType dtype : {kHalf, kBrain}) {
    for (const auto f : {RandomNormal, nn::GlorotUniform, nn::HeNormal}) {
      CHECK_THAT(draw(f, dtype),
                 IsCloseTo(Cast(draw(f, DType::kFloat32), dtype), 0));
    }
    REQUIRE(
        Max(Cast(draw(RandomUniform, DType::kFloat32), dtype)).item<float>() ==
        1);
    CHECK(Max(draw(RandomUniform, dtype)).item<float>() ==
          1 - internal::EpsilonOf(dtype) / 2);
  }
}

TEST_CASE("Masks hide singular points of narrow functions", "[narrow]") {
  const TensorFunction masked = [](const Tensor& x) {
    return Sum(Where(x > 0, Sqrt(x), 0) + 0 * Sqrt(x));
  };
  const TensorFunction unmasked = [](const Tensor& x) {
    return Sum(Square(Sqrt(x)));
  };
  const Tensor x = Half({0, 4});
  CHECK_THAT(Grad(masked)(x), IsCloseTo(Half({0, 0.25}), 0));
  CHECK_THAT(Trace(Grad(masked))(x), IsCloseTo(Half({0, 0.25}), 0));
  CHECK_THAT(Grad(unmasked)(x), HasValues({NAN, 1}));
  CHECK_THAT(Trace(Grad(unmasked))(x), HasValues({NAN, 1}));
}

TEST_CASE("Collectives add narrow tensors in float32", "[narrow]") {
  const Device three = ParallelDevice(Context({.cpu_devices = 3}).devices());
  const Group group(three);
  const Tensor x = Pack({Half({6e4}), Half({6e4}), Half({3e4})}, three);
  CHECK_THAT(Unpack(AllReduce(x, group, ReduceOp::kMean), three)[2],
             IsCloseTo(Half({5e4}), 0));
  CHECK_THAT(Unpack(AllGather(x, group), three)[1],
             IsCloseTo(Half({6e4, 6e4, 3e4}), 0));
  const Tensor ragged = Pack({Half({6e4, 6e4}), Half({1}), Half({})}, three);
  CHECK_THAT(Unpack(Mean(ragged * 0.5), three)[0],
             IsCloseTo(Full({}, 3e4, kHalf), 0));
}

TEST_CASE("A user's kernel gets narrow tensors in float32", "[narrow]") {
  static const Op kThird = RegisterOp(
      {.name = "NarrowTestThird", .kernel = [](const KernelContext& context) {
         context.output<float>(0)[0] = context.input<float>(0)[0] / 3;
       }});
  CHECK_THAT(kThird({Half({1})}), IsCloseTo(Half({1.0 / 3}), 0));
}

TEST_CASE("Solvers take narrow parameters but no narrow unknowns", "[narrow]") {
  const auto root_of = [](const Tensor& square, const Tensor& start) {
    const auto f = [](const Tensor& x, const Tensor& p) {
      return x * x - Cast(p, x.dtype());
    };
    return FindRoot(f, start, square);
  };
  const TensorFunction root = [&](const Tensor& square) {
    return Sum(root_of(square, Vec({1})));
  };
  CHECK_THAT(Grad(root)(Half({4})), IsCloseTo(Half({0.25}), 0));
  CHECK_REFUSED(root_of(Half({4}), Half({1})), "FindRoot", "too few digits");
  CHECK_REFUSED(CheckGradients(root, Half({4})), "CheckGradients",
                "too few digits");
}

TEST_CASE("Saved functions and other devices keep narrow dtypes", "[narrow]") {
  const Tensor w = Variable(Half({0.1, 2}));
  const Tensor shift = Half({3, 1e-6});
  const TensorFunction f = [&](const Tensor& x) {
    return Cast(Concat({w * x / 7, shift}), kBrain);
  };
  const Tensor x = Half({5, -1});
  SaveFunction("mem://narrow_test.tapeflow", Trace(f).GraphFor(x));
  CHECK_THAT(LoadFunction("mem://narrow_test.tapeflow")({x})[0],
             IsCloseTo(f(x), 0));
  const Device other = Context({.cpu_devices = 2}).devices()[1];
  const Tensor there = Tanh(CopyTo(x, other) / 7);
  CHECK(there.device() == other);
  CHECK_THAT(there, IsCloseTo(Tanh(x / 7), 0));
}

TEST_CASE("Narrow tensors and their graphs print", "[narrow]") {
  std::ostringstream text;
  text << Half({0.1, -2});
  CHECK(text.str() == "Tensor([0.0999756, -2], shape=[2], dtype=float16)");
  const TensorFunction f = [](const Tensor& x) {
    return Where(x > 0, Exp(x) * x, 1.5);
  };
  const std::string loops = ListLoops(Trace(f).GraphFor(Ones({64}, kBrain)));
  CHECK(loops.find("bfloat16 = 1.5") != std::string::npos);
}

}  // namespace
}  // namespace tapeflow::testing::narrow_test
