// Ties, ∞, NaN, extreme scales and bad arguments of the ops in
// tests/ops/nn/model_rows.cc.

#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/pytorch/named_values.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::model_op_edges_test {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using X = const Tensor&;

Tensor GradientOfSum(const Callable<Tensor(X)>& f, X x) {
  return Grad([&](X at) { return Sum(f(at)); })(x);
}

// One example with one channel.
Tensor Line(X values) { return Reshape(values, {1, -1, 1}); }

TEST_CASE("GridSample takes any coordinate", "[sampling]") {
  const Tensor x = Line(Vec({1, 2, 4}));
  const Tensor far = Line(Vec({kNan, kInf, -kInf, 1e300}));
  using enum SamplePadding;
  for (const SampleMode mode :
       {SampleMode::kNearest, SampleMode::kLinear, SampleMode::kCubic}) {
    CAPTURE(mode);
    CHECK_THAT(GridSample(x, far, {mode, kZeros}), HasValues({kNan, 0, 0, 0}));
    CHECK_THAT(GridSample(x, far, {mode, kBorder}), HasValues({kNan, 4, 1, 4}));
    CHECK_THAT(IsNan(GridSample(x, far, {mode, kReflection})),
               HasValues({1, 1, 1, 0}));
    // A point that is not used spoils no gradient.
    const auto last = [&](X image) {
      return GridSample(image, far, {mode, kBorder})[{0, 3}];
    };
    CHECK_THAT(GradientOfSum(last, x), HasValues({0, 0, 1}));
  }
}

TEST_CASE("A pixel without weight has no effect", "[sampling]") {
  const Tensor x = Line(Vec({kNan, 2, 4, 8, kInf}));
  const GridSampleOptions aligned = {.align_corners = true};
  CHECK_THAT(GridSample(x, Line(Vec({-3, 0.5})), aligned), HasValues({0, 8}));
  // On a pixel, the slope is that towards the next one.
  CHECK_THAT(GradientOfSum([&](X at) { return GridSample(x, at, aligned); },
                           Line(Vec({-3, -0.5, 0}))),
             HasValues({0, 4, 8}));
  CHECK_THAT(Resize(x, {3}, {.align_corners = true}),
             HasValues({kNan, 4, kInf}));
}

TEST_CASE("Nearest resizing rounds as PyTorch does", "[sampling]") {
  const Tensor y = Resize(Line(Arange(2)), {82}, {SampleMode::kNearest});
  CHECK_THAT((y[{0, AxisSlice(40, 43)}]), HasValues({0, 0, 1}));
}

TEST_CASE("The first of equal entries wins a 3-D or adaptive window",
          "[pooling]") {
  const Tensor x = Constant<double>({0, 0, 0, 1, 1, 0, 1, 0}, {1, 2, 2, 2, 1});
  const auto first = HasValues({0, 0, 0, 1, 0, 0, 0, 0});
  CHECK_THAT(GradientOfSum([](X at) { return MaxPool3D(at, 2); }, x), first);
  CHECK_THAT(GradientOfSum([](X at) { return AdaptiveMaxPool3D(at, 1); }, x),
             first);
  CHECK_THAT(GradientOfSum([](X at) { return AdaptiveMaxPool1D(at, 2); },
                           Line(Vec({1, 1, 1, kNan, 0}))),
             HasValues({1, 0, 0, 1, 0}));
}

TEST_CASE("Adaptive windows cover what their formula says", "[pooling]") {
  for (int64_t size = 1; size < 13; ++size) {
    for (int64_t count = 1; count < 13; ++count) {
      CAPTURE(size, count);
      const Tensor x = Line(Cast(Arange(size), DType::kFloat64));
      const Tensor lasts = FloorDiv(Arange(1, count + 1) * size - 1, count);
      REQUIRE_THAT(AdaptiveMaxPool1D(x, count), HasValues(Values(lasts)));
    }
  }
}

TEST_CASE("Long windows keep the accuracy of float32", "[pooling]") {
  const Tensor x = Full({1, 100001, 1}, 0.1, DType::kFloat32);
  const auto expected = HasValues({0.1, 0.1}, 1e-6);
  CHECK_THAT(AdaptiveAveragePool1D(x, 2), expected);
  CHECK_THAT(Resize(x, {2}, {.antialias = true}), expected);
}

TEST_CASE("Along its depth, a 3-D convolution is a 1-D one", "[convolution]") {
  std::mt19937 random(1);
  const auto draw = [&](int64_t most) {
    return 1 + static_cast<int64_t>(random() % most);
  };
  for (int trial = 0; trial < 150; ++trial) {
    CAPTURE(trial);
    const Tensor x = Wave(0, {2, 6 + draw(20), 2});
    // Padding adds nothing, even against the ∞.
    const Tensor kernel =
        SetAt(Wave(1, {draw(3), 2, draw(8)}), {0, 0, 0}, kInf);
    const int64_t stride = draw(4);
    const int64_t dilation = draw(3);
    const int64_t before = draw(4) - 1;
    const int64_t after = draw(4) - 1;
    const ConvOptions linear = {stride, Padding::Uneven(before, after),
                                dilation};
    const ConvOptions cubic = {
        stride, Padding::Uneven({before, 0, 0}, {after, 0, 0}), dilation};
    const auto volume = [](X y, int64_t axis) {
      return ExpandDims(ExpandDims(y, axis), axis);
    };
    REQUIRE_THAT(Conv3D(volume(x, 2), volume(kernel, 1), cubic),
                 IsCloseTo(volume(Conv1D(x, kernel, linear), 2), 1e-12, 1e-12));
    REQUIRE_THAT(
        ConvTranspose3D(volume(x, 2), volume(kernel, 1), cubic),
        IsCloseTo(volume(ConvTranspose1D(x, kernel, linear), 2), 1e-12, 1e-12));
  }
}

TEST_CASE("Tied entries of a scatter share its gradient", "[scatter]") {
  const Tensor x = Vec({2, 2, 7, 0});
  const Tensor indices = Constant<int64_t>({0, 0, 1, 3, 3});
  const Tensor updates = Vec({2, 2, 1, kNan, 5});
  CHECK_THAT(ScatterMax(x, indices, updates), HasValues({2, 2, 7, kNan}));
  CHECK_THAT(ScatterMax(x, indices, updates, 0, {false}),
             HasValues({2, 1, 7, kNan}));
  for (const bool self : {false, true}) {
    const double share = self ? 1.0 / 3 : 0.5;
    const double own = self ? 1 : 0;
    CHECK_THAT(
        GradientOfSum(
            [&](X at) { return ScatterMax(at, indices, updates, 0, {self}); },
            x),
        HasValues({own * share, own, 1, 0}));
    CHECK_THAT(GradientOfSum(
                   [&](X at) { return ScatterMax(x, indices, at, 0, {self}); },
                   updates),
               HasValues({share, share, 1 - own, 1, 0}));
  }
}

TEST_CASE("GroupNorm in float32 is right at any scale", "[normalization]") {
  const auto norm = [](X x) { return GroupNorm(x, 2, {}, {}, {.epsilon = 0}); };
  const auto weighted = [&](X x) {
    return norm(x) * Cast(Wave(1, x.shape()), x.dtype());
  };
  const Tensor wave = Wave(0, {2, 50, 4});
  for (const Tensor& wide : {wave + 1e6, wave * 1e30, wave * 1e-30}) {
    const Tensor x = Cast(wide, DType::kFloat32);
    const Tensor same = Cast(x, DType::kFloat64);
    CHECK_THAT(norm(x), HasValues(Values(norm(same)), 1e-6, 1e-6));
    const Tensor expected = GradientOfSum(weighted, same);
    CHECK_THAT(GradientOfSum(weighted, x),
               HasValues(Values(expected), 0,
                         1e-6 * Max(Abs(expected)).item<double>()));
  }
}

TEST_CASE("A group with a NaN spoils no other", "[normalization]") {
  const Tensor x = Constant<float>({1, 0, 3, NAN, 2, 1}, {1, 3, 2});
  const Tensor scale = Ones({2});
  const auto first = [](X at, X by) {
    return InstanceNorm(at, by, {}, {0})[{0, 0, 0}];
  };
  const double root = std::sqrt(1.5);
  CHECK_THAT(IsNan(InstanceNorm(x, {}, {})), HasValues({0, 1, 0, 1, 0, 1}));
  CHECK_THAT(GradientOfSum([&](X at) { return first(at, scale); }, x),
             HasValues({root / 6, 0, root / 6, 0, -root / 3, 0}, 1e-5));
  CHECK_THAT(GradientOfSum([&](X by) { return first(x, by); }, scale),
             HasValues({-root, 0}, 1e-5));
}

TEST_CASE("Rotary embeddings are accurate at late positions", "[rotary]") {
  const Tensor x = Constant<float>({1, 1, 0, 0}, {1, 4});
  constexpr int64_t kLate = 123456789;
  const auto expected = HasValues({std::cos(kLate), std::cos(kLate / 100.0),
                                   std::sin(kLate), std::sin(kLate / 100.0)},
                                  0, 1e-7);
  CHECK_THAT(RotaryEmbedding(x, Scalar(kLate)), expected);
  CHECK_THAT(RotaryEmbedding(x, Scalar(kLate), {.frequencies = Vec({1, 0.01})}),
             expected);
}

TEST_CASE("The layers for volumes and groups are their ops", "[nn]") {
  const Tensor x = Cast(Wave(0, {1, 3, 4, 2, 4}), DType::kFloat32);
  const nn::Conv3D conv(4, 2, {2, 3, 1});
  const nn::ConvTranspose3D up(4, 2, 2, {.stride = 2});
  CHECK(conv.kernel.shape() == Shape{2, 3, 1, 4, 2});
  CHECK_THAT(conv(x), IsCloseTo(Conv3D(x, conv.kernel)));
  CHECK_THAT(up(x), IsCloseTo(ConvTranspose3D(x, up.kernel, {.stride = 2})));
  CHECK_THAT(nn::GroupNorm(2, 4, {0.5})(x),
             IsCloseTo(GroupNorm(x, 2, {}, {}, {0.5})));
  CHECK_THAT(nn::InstanceNorm(4)(x), IsCloseTo(GroupNorm(x, 4, {}, {})));
}

TEST_CASE("The ops of models refuse bad arguments", "[errors]") {
  const Tensor x = Zeros({2, 4, 4, 6});
  CHECK_REFUSED(Resize(x, {8}), "Resize", "for each", "[8]");
  CHECK_REFUSED(Resize(x, {8, 0}), "Resize", "1 or more");
  CHECK_REFUSED(Resize(Zeros({1, 0, 1}), {8}), "Resize", "with pixels");
  CHECK_REFUSED(Resize(x, {8, 8}, {SampleMode::kCubic, true, true}),
                "not both");
  CHECK_REFUSED(GridSample(x, Zeros({2, 5, 3})), "GridSample", "[2, ..., 2]");
  CHECK_REFUSED(GroupNorm(x, 4, {}, {}), "GroupNorm", "divide the 6 features");
  CHECK_REFUSED(nn::GroupNorm(0, 4), "GroupNorm", "got 0");
  CHECK_REFUSED(Conv3D(x, x), "Conv3D", "depth, height, width");
  CHECK_REFUSED(MaxPool3D(x[kNewAxis], {2, 2}), "MaxPool3D", "one number or 3");
  CHECK_REFUSED(AdaptiveMaxPool2D(x, 0), "AdaptiveMaxPool2D", "from 1");
  CHECK_REFUSED(ScatterMax(x, Arange(3), 1), "ScatterMax", "index 2");
  CHECK_REFUSED(ScatterMean(x, Arange(3), 1), "ScatterMean", "index 2");
  CHECK_REFUSED(RotaryEmbedding(x, Scalar(7)), "needs positions");
  CHECK_REFUSED(RotaryEmbedding(x, Arange(4), {.width = 3}), "even number");
}

}  // namespace
}  // namespace tapeflow::testing::model_op_edges_test
