// What the op table does not show of convolution and pooling: conventions,
// errors, and the paths that only large or special inputs take.

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "src/backends/cpu/runtime/isa.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::convolution_test {
namespace {

using Tensors = std::vector<Tensor>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Tensor Signal(std::initializer_list<double> values) {
  return Reshape(Vec(values), {1, -1, 1});
}
Tensor Taps(std::initializer_list<double> values) {
  return Reshape(Vec(values), {-1, 1, 1});
}
Tensor Noise(absl::Span<const int64_t> shape) {
  return RandomNormal(shape, {.dtype = DType::kFloat64});
}

TEST_CASE("Max pooling credits the first entry of a window", "[pooling]") {
  const auto f = [](const Tensor& x) {
    return Sum(MaxPool1D(x, 2, {.stride = 1}));
  };
  const Tensor x = Signal({2, 2, 2, 1});
  CHECK_THAT(Grad(f)(x), HasValues({1, 1, 1, 0}));
  CHECK_THAT(Trace(Grad(f))(x), HasValues({1, 1, 1, 0}));
  const auto [y, slope] = Jvp(f, x, Signal({1, 10, 100, 1000}));
  CHECK_THAT(slope, HasValues({111}));

  const auto planar = [](const Tensor& at) { return Sum(MaxPool2D(at, 2)); };
  CHECK_THAT(Grad(planar)(Constant<double>({0, 3, 3, 3}, {1, 2, 2, 1})),
             HasValues({0, 1, 0, 0}));
}

TEST_CASE("Max pooling passes NaN on and ignores its padding", "[pooling]") {
  const auto pool = [](const Tensor& x) {
    return MaxPool1D(x, 3, {.padding = 1});
  };
  const auto [y, pullback] =
      Vjp(pool, Signal({-kInf, -kInf, 1, kNan, 5, kNan, kNan, 7}));
  CHECK_THAT(y, HasValues({-kInf, kNan, kNan}));
  CHECK_THAT(pullback(Signal({kInf, 2, 3})),
             HasValues({kInf, 0, 0, 2, 0, 3, 0, 0}));
  CHECK_THAT(AveragePool1D(Signal({2, 4}), 2, {.stride = 1, .padding = 1}),
             HasValues({2, 3, 4}));
}

TEST_CASE("Convolution's values follow IEEE", "[convolution]") {
  CHECK_THAT(Conv1D(Signal({0, 1, 2}), Taps({kInf, 1})),
             HasValues({kNan, kInf}));
  // Neither the padding nor the gaps of a stride meet a weight.
  CHECK_THAT(Conv1D(Signal({1, 2}), Taps({kInf, 3}),
                    {.padding = Padding::Uneven(1, 0)}),
             HasValues({3, kInf}));
  CHECK_THAT(ConvTranspose1D(Signal({1, 2}), Taps({kInf, 3, 4}), {.stride = 2}),
             HasValues({kInf, 3, kInf, 6, 8}));
}

TEST_CASE("Convolution's derivatives follow the zero rule", "[convolution]") {
  const auto f = [](const Tensors& at) { return Conv1D(at[0], at[1]); };
  const Tensors at = {Signal({1, 2, kNan}), Taps({3, kInf})};
  const auto [y, pullback] = Vjp(f, at);
  const Tensors gradients = pullback(Signal({1, 0}));
  CHECK_THAT(gradients[0], HasValues({3, kInf, 0}));
  CHECK_THAT(gradients[1], HasValues({1, 2}));
  CHECK_THAT(pullback(Signal({1, 1}))[1], HasValues({3, kNan}));
  const auto [value, slope] =
      Jvp(f, at, Tensors{Signal({1, 0, 0}), Taps({1, 0})});
  CHECK_THAT(slope, HasValues({4, 2}));
}

// A convolution that is padded by 1, as a sum of matrix products.
Tensor ByProducts(const Tensor& x, const Tensor& kernel, int64_t stride,
                  int64_t groups) {
  const auto pad = [](const Tensor& y, int64_t axis) {
    const Tensor edge = ZerosLike(Slice(y, axis, 0, 1));
    return Concat({edge, y, edge}, axis);
  };
  const Tensor padded = pad(pad(x, 1), 2);
  const int64_t inputs = kernel.shape()[2];
  const int64_t outputs = kernel.shape()[3] / groups;
  const Tensor taps = Reshape(kernel, {9, inputs, -1});
  Tensors parts;
  for (int64_t g = 0; g < groups; ++g) {
    Tensor sum = Scalar(0.0);
    for (int64_t tap = 0; tap < 9; ++tap) {
      Tensor shifted = Slice(padded, 3, g * inputs, (g + 1) * inputs);
      shifted = Slice(shifted, 1, tap / 3, tap / 3 + x.shape()[1], stride);
      shifted = Slice(shifted, 2, tap % 3, tap % 3 + x.shape()[2], stride);
      sum = sum + MatMul(shifted, Slice(Slice(taps, 0, tap, tap + 1), 2,
                                        g * outputs, (g + 1) * outputs));
    }
    parts.push_back(sum);
  }
  return Concat(parts, 3);
}

TEST_CASE("Large convolutions match matrix products",
          "[convolution][threads]") {
  struct Case {
    int64_t batch, height, width, inputs, outputs, stride, groups;
    double density = 1;  // Of the output's gradient.
  };
  const CpuSettingsGuard guard;
  for (const Case& c : std::vector<Case>{{5, 14, 14, 40, 70, 1, 1},
                                         {1, 7, 7, 48, 130, 1, 1},
                                         {1, 3, 2100, 3, 20, 2, 1},
                                         {2, 37, 41, 35, 3, 1, 1},
                                         {2, 9, 9, 50, 6, 1, 2},
                                         {2, 20, 21, 35, 35, 2, 35},
                                         {2, 35, 31, 16, 16, 1, 16},
                                         {1, 70, 61, 32, 32, 2, 32},
                                         {3, 30, 14, 37, 41, 1, 1, 0.1},
                                         {2, 33, 40, 32, 64, 2, 1, 0.1}}) {
    CAPTURE(c.width, c.inputs, c.outputs);
    const Tensors at = {Noise({c.batch, c.height, c.width, c.inputs}),
                        Noise({3, 3, c.inputs / c.groups, c.outputs})};
    const auto [expected, expected_pullback] = Vjp(
        [&](const Tensors& x) {
          return ByProducts(x[0], x[1], c.stride, c.groups);
        },
        at);
    const Tensor dy = Where(RandomUniform(expected.shape()) < c.density,
                            Noise(expected.shape()), 0);
    const Tensors expected_gradients = expected_pullback(dy);
    for (const std::string& isa : internal::cpu::SupportedIsas()) {
      for (const int threads : {1, 3}) {
        CAPTURE(isa, threads);
        internal::cpu::UseIsa(isa);
        SetNumThreads(threads);
        const auto [y, pullback] = Vjp(
            [&](const Tensors& x) {
              return Conv2D(
                  x[0], x[1],
                  {.stride = c.stride, .padding = 1, .groups = c.groups});
            },
            at);
        const Tensors gradients = pullback(dy);
        CHECK_THAT(y, IsCloseTo(expected, 0, 1e-10));
        CHECK_THAT(gradients[0], IsCloseTo(expected_gradients[0], 0, 1e-10));
        CHECK_THAT(gradients[1], IsCloseTo(expected_gradients[1], 0, 1e-10));
        CHECK_THAT(pullback(dy)[1], IsCloseTo(gradients[1], 0));
      }
    }
  }
}

TEST_CASE("A traced network runs in blocks of images", "[convolution]") {
  const auto loss = [](const Tensors& w, const Tensor& x) {
    Tensor y = Relu(Conv2D(x, w[0], {.padding = 1}) + w[1]);
    y = MaxPool2D(y, 3, {.stride = 2, .padding = 1});
    y = MaxPool2D(Tanh(Conv2D(y, w[2], {.padding = 1}) + w[3]), 2);
    return Mean(Square(MatMul(Reshape(y, {x.shape()[0], -1}), w[4])));
  };
  const Tensors w = {Noise({3, 3, 2, 16}), Noise({16}),
                     Noise({3, 3, 16, 24}) / 30, Noise({24}),
                     Noise({7 * 7 * 24, 70}) / 30};
  const Tensor x = Noise({23, 28, 28, 2});
  const Tensors expected = Grad(loss)(w, x);
  const auto traced = Trace(Grad(loss));
  Profiler profiler;
  const Tensors actual = traced(w, x);
  profiler.Stop();
  for (size_t i = 0; i < w.size(); ++i)
    CHECK_THAT(actual[i], IsCloseTo(expected[i], 0, 1e-12));
  const int64_t activation_bytes = 23 * 28 * 28 * 16 * sizeof(double);
  for (const OpProfile& op : profiler.ops()) {
    CAPTURE(op.name);
    if (op.name != "RowBlocks") CHECK(op.max_bytes < activation_bytes / 2);
  }
}

TEST_CASE("Windows carry unknown sizes", "[convolution]") {
  const Tensor kernel = Zeros({3, 3, 2, 5});
  const auto f = [&](const Tensors& x) -> Tensors {
    return {MaxPool2D(Conv2D(x[0], kernel, {.padding = Padding::kSame}), 2)};
  };
  const std::vector<TensorSpec> inputs = {
      {DType::kFloat32, {kUnknownDim, kUnknownDim, 9, 2}}};
  CHECK(InferTypes(f, inputs)[0].shape ==
        Shape{kUnknownDim, kUnknownDim, 4, 5});
}

TEST_CASE("Convolution and pooling explain bad input", "[convolution]") {
  const Tensor x = Zeros({1, 4, 4, 6});
  const Tensor kernel = Zeros({3, 3, 6, 4});
  CHECK_THROWS_MATCHES(Conv1D(x, kernel), Error,
                       ErrorSays({"Conv1D", "[batch, width, channels]"}));
  CHECK_THROWS_MATCHES(Conv2D(x, Zeros({3, 3, 5, 4})), Error,
                       ErrorSays({"Conv2D", "[..., 6, out_channels]"}));
  CHECK_THROWS_MATCHES(Conv2D(x, Zeros({0, 3, 6, 4})), Error,
                       ErrorSays({"Conv2D", "not empty"}));
  CHECK_THROWS_MATCHES(Conv2D(x, Cast(kernel, DType::kFloat64)), Error,
                       ErrorSays({"Conv2D", "float64"}));
  CHECK_THROWS_MATCHES(Conv2D(x, kernel, {.stride = 0}), Error,
                       ErrorSays({"Conv2D", "stride must be from 1"}));
  CHECK_THROWS_MATCHES(Conv2D(x, kernel, {.padding = -1}), Error,
                       ErrorSays({"Conv2D", "padding must be from 0"}));
  CHECK_THROWS_MATCHES(Conv2D(x, kernel, {.dilation = 2}), Error,
                       ErrorSays({"Conv2D", "covers 5", "only 4"}));
  CHECK_THROWS_MATCHES(Conv2D(x, kernel, {.groups = 3}), Error,
                       ErrorSays({"Conv2D", "3 groups and 4 channels"}));
  CHECK_THROWS_MATCHES(Conv2D(x, kernel, {.output_padding = 1}), Error,
                       ErrorSays({"Conv2D", "transposed"}));
  CHECK_THROWS_MATCHES(ConvTranspose2D(x, kernel, {.output_padding = 1}), Error,
                       ErrorSays({"ConvTranspose2D", "less than the stride"}));
  CHECK_THROWS_MATCHES(ConvTranspose2D(x, kernel, {.padding = 4}), Error,
                       ErrorSays({"ConvTranspose2D", "crops 8", "only 6"}));
  CHECK_THROWS_MATCHES(MaxPool1D(Signal({1, 2}), {2, 2}), Error,
                       ErrorSays({"MaxPool1D", "one number", "[2, 2]"}));
  CHECK_THROWS_MATCHES(MaxPool2D(x, 2, {.padding = 2}), Error,
                       ErrorSays({"MaxPool2D", "only padding"}));
  CHECK_THROWS_MATCHES(AveragePool2D(Cast(x, DType::kInt32), 2), Error,
                       ErrorSays({"AveragePool2D", "int32"}));
}

}  // namespace
}  // namespace tapeflow::testing::convolution_test
