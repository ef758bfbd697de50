#include "src/io/onnx/operators/resize.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "src/ops/checks.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/sampling.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::onnx {
namespace {

// What becomes of one axis.
struct ResizedAxis {
  bool changes() const { return scale != 1 || start != 0 || end != 1; }

  // The product is in float32, as the scale is: 10 times 0.7 must make 7.
  void ScaleBy(const Node& node, double factor, double rounding = 0) {
    scale = factor;
    length = static_cast<double>(from) * scale;
    if (length < 1 << 24) length = static_cast<float>(length);
    if (std::isnan(scale) || scale <= 0 || std::isnan(length) ||
        length > 0x1p40)
      node.Reject("cannot scale an axis of size ", from, " by ", scale);
    to = static_cast<int64_t>(length + rounding);
  }

  int64_t from;
  int64_t to;
  double scale = 1;
  // The new size before it is rounded.
  double length = 0;
  // The part that tf_crop_and_resize takes.
  double start = 0;
  double end = 1;
};

// Before opset 11 there is one convention.
std::string_view CoordinateMode(const Node& node) {
  return node.String("coordinate_transformation_mode",
                     node.opset() < 11 || node.op_type() == "Upsample"
                         ? "asymmetric"
                         : "half_pixel");
}

// Where the new pixels are among the old.
Tensor SourceCoordinates(const Node& node, const ResizedAxis& axis,
                         DType dtype) {
  const std::string_view mode = CoordinateMode(node);
  Tensor places = Cast(Arange(axis.to), dtype);
  const auto last = static_cast<double>(axis.from - 1);
  if (mode == "asymmetric") return places / axis.scale;
  if (mode == "tf_half_pixel_for_nn") return (places + 0.5) / axis.scale;
  if (mode == "tf_crop_and_resize" && axis.to == 1)
    return places + (axis.start + axis.end) / 2 * last;
  if (axis.to == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel"))
    return places;
  if (mode == "align_corners" || mode == "tf_crop_and_resize") {
    // ONNX's tests spread the pixels over a size that is not yet rounded, so
    // that the last misses its corner. PyTorch means the rounded one.
    const double size =
        node.is_from_pytorch() ? static_cast<double>(axis.to) : axis.length;
    return places * ((axis.end - axis.start) * last) / (size - 1) +
           axis.start * last;
  }
  if (mode != "half_pixel_symmetric") return (places + 0.5) / axis.scale - 0.5;
  // Measured from the middle, a whole coordinate is exact.
  return (places - static_cast<double>(axis.to - 1) / 2) / axis.scale +
         last / 2;
}

Tensor NearestSources(const Node& node, const ResizedAxis& axis,
                      const Tensor& at) {
  std::string_view mode = node.String("nearest_mode", "round_prefer_floor");
  if (node.opset() < 11 || node.op_type() == "Upsample")
    mode = axis.scale < 1 ? "ceil" : "floor";
  Tensor places;
  if (mode == "round_prefer_floor") {
    places = Ceil(at - 0.5);
  } else if (mode == "round_prefer_ceil") {
    places = Floor(at + 0.5);
  } else {
    places = mode == "floor" ? Floor(at) : Ceil(at);
  }
  return UncheckedCast(Clamp(places, 0, axis.from - 1), DType::kInt64);
}

Tensor ResizeOneAxis(const Node& node, const Tensor& x, int64_t number,
                     const ResizedAxis& axis) {
  const std::string_view mode = node.String("mode", "nearest");
  // As in the library's Resize, float32 decides a place between two pixels.
  const bool is_coarse =
      mode == "nearest" && std::max(axis.from, axis.to) < 1 << 16;
  const Tensor at = SourceCoordinates(
      node, axis, is_coarse ? DType::kFloat32 : DType::kFloat64);
  const AxisFilter filter = {
      .is_cubic = mode == "cubic",
      .cubic_a = node.Float("cubic_coeff_a", -0.75),
      .stretch = node.Flag("antialias") ? std::max(1 / axis.scale, 1.0) : 1,
      .exclude_outside = node.Flag("exclude_outside")};
  Tensor y = mode == "nearest"
                 ? Gather(x, NearestSources(node, axis, at), number)
                 : FilterAxis("Resize", x, number, at, filter);
  if (CoordinateMode(node) != "tf_crop_and_resize") return y;
  Dims along(x.rank() - number, 1);
  along[0] = axis.to;
  return Where(Reshape(at < 0 || at > axis.from - 1, along),
               Cast(Scalar(node.Float("extrapolation_value", 0)), x.dtype()),
               y);
}

std::vector<ResizedAxis> UnchangedAxes(const Node& node) {
  std::vector<ResizedAxis> axes;
  for (const int64_t size : node.Input(0).shape())
    axes.push_back(
        {.from = size, .to = size, .length = static_cast<double>(size)});
  return axes;
}

void OutputResized(Node& node, std::vector<ResizedAxis> axes) {
  const Tensor& x = node.Input(0);
  const bool blends = node.String("mode", "nearest") != "nearest";
  if (blends && !IsFloating(x.dtype()))
    node.Refuse("interpolating ", NameOf(node.InputType(0)));
  const auto new_shape = [&] {
    Dims dims;
    for (const ResizedAxis& axis : axes) dims.push_back(axis.to);
    return Shape(dims, "Resize");
  };
  if (new_shape().num_elements() == 0)
    return node.Output(Zeros(new_shape(), x.dtype()));
  if (x.size() == 0) node.Reject("cannot enlarge the empty shape ", x.shape());
  // With the channels last, each tap is a whole row.
  const bool has_channels = x.rank() > 2 && !axes[1].changes();
  Tensor y = blends ? Widen(x) : x;
  if (has_channels) {
    y = MoveAxis(y, 1, -1);
    std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  }
  Dims order = ResizingOrder(y.shape(), new_shape());
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (axes[i].to == axes[i].from && axes[i].changes()) order.push_back(i);
  }
  for (const int64_t i : order) y = ResizeOneAxis(node, y, i, axes[i]);
  node.Output(Cast(has_channels ? MoveAxis(y, -1, 1) : y, x.dtype()));
}

void CheckResizeList(const Node& node, const char* name, size_t given,
                     size_t needed) {
  if (given != needed)
    node.Reject("'", name, "' needs ", needed, " numbers, got ", given);
}

// Gives the `named` axes the sizes of input 3, or the one scale that fits them.
void ResizeToSizes(const Node& node, const Dims& named,
                   std::vector<ResizedAxis>& axes) {
  const Dims sizes = node.KnownInts(3);
  CheckResizeList(node, "sizes", sizes.size(), named.size());
  RequestedShape("sizes", sizes);
  std::vector<double> scales;
  for (size_t i = 0; i < named.size(); ++i) {
    ResizedAxis& axis = axes[named[i]];
    axis.to = sizes[i];
    axis.length = static_cast<double>(axis.to);
    if (axis.from > 0)
      axis.scale = axis.length / static_cast<double>(axis.from);
    scales.push_back(axis.scale);
  }
  const std::string_view policy =
      node.String("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch") return;
  const double scale = policy == "not_larger" ? std::ranges::min(scales)
                                              : std::ranges::max(scales);
  for (const int64_t i : named) axes[i].ScaleBy(node, scale, 0.5);
}

}  // namespace

void RunUpsample(Node& node) {
  std::vector<double> scales = node.Floats("scales");
  if (node.HasInput(1)) scales = node.KnownFloats(1);
  if (node.opset() < 7)
    scales = {1, 1, node.Float("height_scale"), node.Float("width_scale")};
  std::vector<ResizedAxis> axes = UnchangedAxes(node);
  CheckResizeList(node, "scales", scales.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) axes[i].ScaleBy(node, scales[i]);
  OutputResized(node, axes);
}

void RunResize(Node& node) {
  const Shape& shape = node.Input(0).shape();
  // Older exporters give an empty tensor for an input that they leave out.
  const auto is_given = [&](size_t i) {
    return node.HasInput(i) && node.Input(i).size() > 0;
  };
  if (is_given(2) == is_given(3)) node.Reject("needs either scales or sizes");
  Dims named =
      node.Has("axes") ? node.Ints("axes") : AllAxes(std::ssize(shape));
  for (int64_t& axis : named) axis = NormalizeAxis("axes", axis, shape);
  NormalizeAxes("axes", named, shape);
  std::vector<ResizedAxis> axes = UnchangedAxes(node);
  if (is_given(3)) {
    ResizeToSizes(node, named, axes);
  } else {
    const std::vector<double> scales = node.KnownFloats(2);
    CheckResizeList(node, "scales", scales.size(), named.size());
    for (size_t i = 0; i < named.size(); ++i)
      axes[named[i]].ScaleBy(node, scales[i]);
  }
  if (CoordinateMode(node) == "tf_crop_and_resize") {
    const std::vector<double> roi = node.KnownFloats(1);
    CheckResizeList(node, "roi", roi.size(), 2 * named.size());
    for (size_t i = 0; i < named.size(); ++i) {
      axes[named[i]].start = roi[i];
      axes[named[i]].end = roi[named.size() + i];
    }
  }
  OutputResized(node, axes);
}

}  // namespace tapeflow::internal::onnx
