// Values and gradients agree with those that make_model_op_fixture.py recorded.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "src/core/fail.h"
#include "src/ops/nn/sampling.h"
#include "tapeflow/tapeflow.h"
#include "tests/pytorch/named_values.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::model_ops_test {
namespace {

using internal::Text;
using Tensors = std::vector<Tensor>;
using X = const Tensors&;

Dims ImageWith(int axes) {
  const Dims images[] = {{2, 11, 3}, {2, 7, 9, 5}, {2, 4, 5, 3, 2}};
  return images[axes - 1];
}

Dims SizesWith(int axes) {
  const Dims sizes[] = {{4}, {16, 4}, {3, 7, 2}};
  return sizes[axes - 1];
}

void Compare(const std::string& name, const Callable<Tensor(X)>& f,
             const std::vector<Dims>& shapes) {
  for (const DType dtype : {DType::kFloat64, DType::kFloat32}) {
    CAPTURE(name, dtype);
    Tensors inputs;
    for (const Dims& shape : shapes)
      inputs.push_back(
          Cast(Wave(static_cast<double>(inputs.size()), shape), dtype));
    const auto [y, pullback] = Vjp(f, inputs);
    Tensors all = pullback(Cast(Wave(5, y.shape()), dtype));
    all.insert(all.begin(), y);
    Tensors products;
    for (const Tensor& x : all) {
      for (const double phase : {6, 7})
        products.push_back(
            Sum(Cast(x, DType::kFloat64) * Wave(phase, x.shape())));
    }
    const double error = dtype == DType::kFloat64 ? 1e-11 : 2e-3;
    CHECK_THAT(Joined(products),
               HasValues(PyTorchValues("model_ops.txt", name), error, error));
  }
}

void CompareResize(int axes, const char* mode, const std::string& option) {
  const ResizeOptions options = {internal::SampleModeNamed("Resize", mode),
                                 option == "align_corners",
                                 option == "antialias"};
  Compare(Text("resize", axes, "_", mode, "_", option),
          [&](X x) { return Resize(x[0], SizesWith(axes), options); },
          {ImageWith(axes)});
}

void CompareGrid(int axes, const char* mode, const char* padding,
                 bool aligned) {
  const GridSampleOptions options = {
      internal::SampleModeNamed("GridSample", mode),
      internal::SamplePaddingNamed("GridSample", padding), aligned};
  Dims grid = SizesWith(axes);
  grid.insert(grid.begin(), 2);
  grid.push_back(axes);
  Compare(Text("grid", axes, "_", mode, "_", padding, "_", aligned),
          [&](X x) {
            return GridSample(x[0], 3.5 * Pow(x[1], 9) + x[1] / 2, options);
          },
          {ImageWith(axes), grid});
}

TEST_CASE("Resize and GridSample agree with PyTorch", "[pytorch]") {
  for (const int axes : {1, 2, 3}) {
    for (const char* mode : {"nearest", "nearest-exact", "linear"})
      CompareResize(axes, mode, "plain");
    CompareResize(axes, "linear", "align_corners");
  }
  for (const char* option : {"plain", "align_corners", "antialias"})
    CompareResize(2, "cubic", option);
  CompareResize(2, "linear", "antialias");
  for (const char* padding : {"zeros", "border", "reflection"}) {
    for (const bool aligned : {false, true}) {
      for (const char* mode : {"nearest", "linear", "cubic"})
        CompareGrid(2, mode, padding, aligned);
      CompareGrid(3, "linear", padding, aligned);
    }
  }
}

TEST_CASE("Windows in 3-D and adaptive ones agree with PyTorch", "[pytorch]") {
  const Dims volume = {2, 9, 5, 4, 4};
  const Dims kernel = {3, 2, 3, 2, 6};
  ConvOptions conv = {{2, 1, 2}, {2, 0, 1}, {1, 2, 1}};
  Compare("conv_narrow", [&](X x) { return Conv3D(x[0], x[1], conv); },
          {{2, 9, 5, 4, 1}, {3, 2, 3, 1, 6}});
  conv.groups = 2;
  Compare("conv", [&](X x) { return Conv3D(x[0], x[1], conv); },
          {volume, kernel});
  conv.output_padding = {1, 0, 0};
  Compare("conv_transpose",
          [&](X x) { return ConvTranspose3D(x[0], x[1], conv); },
          {volume, kernel});
  for (const bool is_max : {false, true}) {
    const char* const kind = is_max ? "max" : "avg";
    const auto pool = is_max ? MaxPool3D : AveragePool3D;
    Compare(Text(kind, "_pool"),
            [&](X x) { return pool(x[0], {3, 2, 3}, {{2, 1, 2}, 1}); },
            {volume});
    const std::pair<Tensor (*)(const Tensor&, PerAxis), PerAxis> adaptive[] = {
        {is_max ? AdaptiveMaxPool1D : AdaptiveAveragePool1D, 4},
        {is_max ? AdaptiveMaxPool2D : AdaptiveAveragePool2D, {16, 4}},
        {is_max ? AdaptiveMaxPool3D : AdaptiveAveragePool3D, {3, 7, 2}}};
    for (const auto& each : adaptive) {
      const int axes = each.second.count();
      Compare(Text("adaptive", axes, "_", kind),
              [&](X x) { return each.first(x[0], each.second); },
              {ImageWith(axes)});
    }
  }
}

TEST_CASE("Group norms and reducing scatters agree with PyTorch", "[pytorch]") {
  const std::vector<Dims> features = {{2, 7, 9, 6}, {6}, {6}};
  Compare(
      "group_norm", [](X x) { return GroupNorm(x[0], 2, x[1], x[2]); },
      features);
  Compare(
      "instance_norm", [](X x) { return InstanceNorm(x[0], x[1], x[2]); },
      features);
  const Tensor index = Constant<int64_t>({3, 0, 3, 1, 3, 0});
  const std::pair<const char*, decltype(&ScatterMax)> scatters[] = {
      {"amax", ScatterMax}, {"amin", ScatterMin}, {"mean", ScatterMean}};
  for (const auto& each : scatters) {
    for (const bool self : {false, true}) {
      Compare(Text("scatter_", each.first, "_", self),
              [&](X x) { return each.second(x[0], index, x[1], 1, {self}); },
              {{2, 5, 3}, {2, 6, 3}});
    }
  }
}

}  // namespace
}  // namespace tapeflow::testing::model_ops_test
