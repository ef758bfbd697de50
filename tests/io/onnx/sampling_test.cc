// What ONNX's node tests leave out of the operators that index and sample.

#include <cstdint>
#include <string>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/io/onnx/model_builder.h"
#include "tests/pytorch/named_values.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::onnx_sampling_test {
namespace {

using onnx::RunNode;

TEST_CASE("ONNX's scatter multiplies all the updates of a place", "[onnx]") {
  const auto f = [](const Tensor& updates) {
    return RunNode(
        "ScatterElements",
        {Vec({2, 3, 5}), Constant<int64_t>({0, -1, 0, 0, 2, 0, 0}), updates},
        {{"reduction", "mul"}})[0];
  };
  CHECK_THAT(f(Vec({2, 3, 5, 7, 11, 13, -1})), HasValues({-1820, 3, 165}));
}

TEST_CASE("ONNX's Unique orders long slices", "[onnx]") {
  const Tensor x =
      Constant<int32_t>({1, 2, 9, 1, 2, 3, 0, 9, 9, 1, 2, 9}, {4, 3});
  const std::vector<Tensor> y = RunNode("Unique", {x}, {{"axis", 0}}, 21, 4);
  CHECK_THAT(y[1], HasValues({2, 1, 0}));
  CHECK_THAT(y[2], HasValues({2, 1, 0, 2}));
  CHECK_THAT(y[3], HasValues({1, 1, 2}));
  CHECK(RunNode("Unique", {Zeros({0})})[0].size() == 0);
}

TEST_CASE("ONNX's Resize follows its scales as float32", "[onnx]") {
  const Tensor x = Cast(Arange(10), DType::kFloat32);
  CHECK_THAT(RunNode("Resize", {x, Zeros({0}), Constant<float>({0.7F})},
                     {{"coordinate_transformation_mode", "asymmetric"},
                      {"nearest_mode", "floor"}},
                     11)[0],
             HasValues({0, 1, 2, 4, 5, 7, 8}));
  CHECK_THAT(RunNode("Resize", {Vec({0, 2}), Constant<float>({2})},
                     {{"mode", "linear"}}, 10)[0],
             HasValues({0, 1, 2, 2}));
  CHECK_THAT(
      RunNode("Resize", {Vec({0, 1, 2}), {}, Constant<float>({1.5F})},
              {{"coordinate_transformation_mode", "half_pixel_symmetric"},
               {"nearest_mode", "floor"}})[0],
      HasValues({0, 0, 1, 2}));
}

TEST_CASE("ONNX's Resize aligns the corners that PyTorch means", "[onnx]") {
  const std::string model = onnx::ModelBytes(
      onnx::Graph()
          .Input("x")
          .Initializer("scales", Constant<float>({0.5F}))
          .Node("Resize", {"x", "", "scales"}, {"y"},
                {{"mode", "linear"},
                 {"coordinate_transformation_mode", "align_corners"}})
          .Output("y"));
  const Tensor x = Vec({0, 3, 6, 9, 12});
  CHECK_THAT(onnx::LoadBytes(model + onnx::Field(2, "pytorch"))(x)[0],
             HasValues({0, 12}));
  CHECK_THAT(onnx::LoadBytes(model)(x)[0], HasValues({0, 8}, 1e-12));
}

TEST_CASE("ONNX's MaxUnpool puts maxima back where they were", "[onnx]") {
  // The windows leave out the last row and column, or reach past them.
  for (const int ceil_mode : {0, 1}) {
    for (const Shape& shape : {Shape{2, 2, 5, 7}, Shape{1, 1, 3, 3}}) {
      CAPTURE(ceil_mode, shape);
      const Tensor x = Wave(0, shape);
      const onnx::Attributes windows = {{"kernel_shape", {2, 2}},
                                        {"strides", {2, 2}}};
      onnx::Attributes pooling = windows;
      pooling.emplace_back("ceil_mode", ceil_mode);
      const std::vector<Tensor> pooled =
          RunNode("MaxPool", {x}, pooling, 21, 2);
      const Tensor sizes =
          Constant<int64_t>({shape[0], shape[1], shape[2], shape[3]});
      const Tensor is_maximum = Grad([&](const Tensor& at) {
        return Sum(RunNode("MaxPool", {at}, pooling)[0]);
      })(x);
      CHECK_THAT(
          RunNode("MaxUnpool", {pooled[0], pooled[1], sizes}, windows)[0],
          IsCloseTo(x * is_maximum));
    }
  }
  // These are in their windows only if they count the elements of [1, 2, 2].
  CHECK_THAT(RunNode("MaxUnpool",
                     {Constant<double>({5, 6}, {1, 2, 1}),
                      Constant<int64_t>({1, 2}, {1, 2, 1}),
                      Constant<int64_t>({1, 2, 3})},
                     {{"kernel_shape", std::initializer_list<int64_t>{2}}})[0],
             HasValues({0, 5, 0, 6, 0, 0}));
}

TEST_CASE("ONNX's DeformConv with whole offsets is a convolution", "[onnx]") {
  const Tensor x = Wave(0, {2, 4, 5, 6});
  const Tensor w = Wave(1, {6, 2, 3, 2});
  // Every tap moves down one row, so the padding above is in effect below.
  const Tensor offset =
      Tile(Constant<double>({1, 0}, {2, 1, 1}), {2, 12, 2, 4});
  const Tensor y = RunNode("DeformConv", {x, w, offset},
                           {{"group", 2},
                            {"offset_group", 2},
                            {"strides", {2, 1}},
                            {"dilations", {1, 2}},
                            {"pads", {1, 0, 0, 0}}})[0];
  const Tensor plain = Conv2D(MoveAxis(x, 1, -1), Transpose(w, {2, 3, 1, 0}),
                              {{2, 1}, Padding::Uneven(0, {1, 0}), {1, 2}, 2});
  CHECK_THAT(y, IsCloseTo(MoveAxis(plain, -1, 1), 1e-12, 1e-12));
}

TEST_CASE("ONNX's RoiAlign gives each box its own number of samples",
          "[onnx]") {
  const Tensor x = Wave(0, {2, 3, 6, 6});
  const Tensor boxes = Constant<double>({0, 0, 6, 4, 1, 2, 3, 3}, {2, 4});
  const Tensor y =
      RunNode("RoiAlign", {x, boxes, Constant<int64_t>({1, 0})})[0];
  const Tensor means =
      Stack({Mean(x[{1, AxisSlice(), AxisSlice(0, 4)}], {1, 2}),
             Mean(x[{0, AxisSlice(), 2, AxisSlice(1, 3)}], {1})});
  CHECK_THAT(y, HasValues(Values(means), 1e-12, 1e-12));
}

TEST_CASE("ONNX's NonMaxSuppression takes many candidates, or none", "[onnx]") {
  // Each box overlaps only its neighbours by more than the threshold.
  const Tensor left = Cast(Arange(100), DType::kFloat32);
  const Tensor boxes =
      Stack({left * 0, left, left * 0 + 1, left + 3}, 1)[kNewAxis];
  const auto kept = [&](float least) {
    return RunNode("NonMaxSuppression",
                   {boxes, Reshape(left, {1, 1, -1}), Scalar(int64_t{1} << 62),
                    Scalar(0.4F), Scalar(least)})[0];
  };
  CHECK_THAT((kept(20)[{AxisSlice(), 2}]), IsCloseTo(Arange(99, 20, -2)));
  CHECK(kept(200).shape() == Shape{0, 3});
}

TEST_CASE("ONNX's indexing and sampling refuse what does not fit", "[onnx]") {
  const Tensor x = Zeros({1, 1, 2, 2});
  CHECK_REFUSED(RunNode("GatherND", {x, Constant<int64_t>({0, 0, 0, 2})}),
                "index 2");
  CHECK_REFUSED(RunNode("ScatterElements", {x, Arange(2), x}), "do not fit");
  CHECK_REFUSED(RunNode("Resize", {x, {}, Ones({2})}), "needs 4 numbers");
  CHECK_REFUSED(RunNode("Resize", {x, {}, Full({4}, 1e30F)}), "cannot scale");
  CHECK_REFUSED(
      RunNode("Resize", {Arange(2), {}, Ones({1})}, {{"mode", "linear"}}),
      "not supported");
  CHECK_REFUSED(RunNode("Col2Im", {x[0], Arange(2), Arange(2)}), "from 1");
  CHECK_REFUSED(RunNode("RoiAlign", {x, Ones({1, 4}), Constant<int64_t>({1})}),
                "batch_indices");
  CHECK_REFUSED(
      RunNode("TensorScatter", {x, x, Constant<int64_t>({1})}, {}, 24),
      "inside the cache");
}

}  // namespace
}  // namespace tapeflow::testing::onnx_sampling_test
