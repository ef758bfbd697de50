// The library's kernels pool plain windows. Any other kind is gathered, with a
// last axis for the places of a window, and reduced along that.

#include "tapeflow/ops/pooling.h"

#include <algorithm>
#include <limits>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/layers.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/statistics.h"

namespace tapeflow::internal::onnx {
namespace {

// All the axes of an image but for the batch and the channels.
Dims SpatialAxesOf(const Tensor& x) {
  const Dims axes = AllAxes(x.rank());
  return {axes.begin() + 2, axes.end()};
}

Windows WindowsOfPool(const Node& node) {
  const int64_t axes = ImageInput(node, 1).rank() - 2;
  if (node.Ints("kernel_shape").empty()) node.Reject("needs a kernel_shape");
  return {node, WindowSetting(node, "kernel_shape", axes, 1)};
}

class PoolWindows {
 public:
  explicit PoolWindows(const Node& node)
      : windows_(WindowsOfPool(node)), image_(node.Input(0).shape()) {
    windows_.PadAutomatically(node, image_);
    const bool rounds_up =
        node.Flag("ceil_mode") && node.String("auto_pad", "NOTSET") == "NOTSET";
    for (int64_t axis = 0; axis < windows_.axes(); ++axis) {
      const int64_t stride = windows_.strides[axis];
      const int64_t end = windows_.before[axis] + image_[axis + 2];
      const int64_t room = end + windows_.after[axis] - windows_.Span(axis) +
                           (rounds_up ? stride - 1 : 0);
      if (room < 0 || image_[axis + 2] == 0)
        node.Reject("a window of ", Listed{windows_.kernel},
                    " does not fit an input of shape ", image_);
      int64_t count = room / stride + 1;
      // Rounding up adds no window that starts past the input.
      if (rounds_up && (count - 1) * stride >= end) --count;
      counts_.push_back(count);
      overhangs_.push_back(std::max<int64_t>(
          (count - 1) * stride + windows_.Span(axis) - end, 0));
    }
  }

  // Whether the library's pooling has such windows.
  bool is_plain() const {
    for (int64_t axis = 0; axis < windows_.axes(); ++axis) {
      if (windows_.dilations[axis] > 1 ||
          std::max(windows_.before[axis], overhangs_[axis]) >=
              windows_.kernel[axis])
        return false;
    }
    return true;
  }

  Tensor Pool(const Tensor& x, bool takes_max) const {
    constexpr decltype(&MaxPool1D) kPools[][3] = {
        {AveragePool1D, AveragePool2D, AveragePool3D},
        {MaxPool1D, MaxPool2D, MaxPool3D}};
    const PoolOptions options = {
        ToPerAxis(windows_.strides),
        Padding::Uneven(ToPerAxis(windows_.before), ToPerAxis(overhangs_))};
    return MoveAxis(
        kPools[takes_max][windows_.axes() - 1](
            MoveAxis(x, 1, -1), ToPerAxis(windows_.kernel), options),
        -1, 1);
  }

  // The place in one channel of an image of each entry of each window, or -1 in
  // the padding. The first axis varies fastest if `column_major`.
  Tensor Places(bool column_major = false) const {
    Tensor places = Scalar(int64_t{0});
    Tensor is_inside = Scalar(true);
    for (int64_t i = 0; i < windows_.axes(); ++i) {
      const int64_t axis = column_major ? windows_.axes() - 1 - i : i;
      const Tensor at = Coordinates(axis);
      places = places * image_[axis + 2] + at;
      is_inside = is_inside && at >= 0 && at < image_[axis + 2];
    }
    return MergeAxes(Where(is_inside, places, -1), WindowAxes());
  }

  // The entries of each window, with `fill` for the padding.
  Tensor Entries(const Tensor& x, double fill) const {
    const Tensor places = Places();
    return Where(places >= 0, Gather(MergeAxes(x, SpatialAxesOf(x)), places, 2),
                 fill);
  }

  // How many entries each window has, perhaps with those of the node's padding.
  Tensor Sizes(bool counts_padding, DType dtype) const {
    Tensor sizes = Scalar(int64_t{1});
    for (int64_t axis = 0; axis < windows_.axes(); ++axis) {
      const Tensor at = Coordinates(axis);
      const int64_t size = image_[axis + 2];
      sizes *= Sum(counts_padding ? at < size + windows_.after[axis]
                                  : at >= 0 && at < size,
                   WindowAxes());
    }
    return Cast(sizes, dtype);
  }

  bool has_padding() const {
    return std::ranges::max(windows_.before) > 0 ||
           std::ranges::max(windows_.after) > 0;
  }

 private:
  // Along one axis of the image. The result has an axis for each of the
  // output's, and then one for each of the window's.
  Tensor Coordinates(int64_t axis) const {
    Dims dims(2 * windows_.axes(), 1);
    dims[axis] = counts_[axis];
    dims[windows_.axes() + axis] = windows_.kernel[axis];
    return Reshape(
        ExpandDims(Arange(counts_[axis]), 1) * windows_.strides[axis] +
            Arange(windows_.kernel[axis]) * windows_.dilations[axis] -
            windows_.before[axis],
        dims);
  }

  Dims WindowAxes() const {
    const Dims axes = AllAxes(2 * windows_.axes());
    return {axes.begin() + windows_.axes(), axes.end()};
  }

  Windows windows_;
  Shape image_;
  Dims counts_;
  Dims overhangs_;  // How far the last window reaches past the input.
};

void RunMaxPool(Node& node) {
  const PoolWindows windows(node);
  const Tensor& given = node.Input(0);
  // Its integers have 8 bits, which float32 holds exactly.
  if (!IsFloating(given.dtype()) && StoredSize(node.InputType(0)) > 1)
    node.Reject("needs floating numbers or bytes, got ", given.type());
  const Tensor x =
      IsFloating(given.dtype()) ? given : Cast(given, DType::kFloat32);
  const auto output = [&](const Tensor& y) {
    node.Output({Cast(y, given.dtype()), node.InputType(0)});
  };
  if (windows.is_plain() && !node.WantsOutput(1))
    return output(windows.Pool(x, /*takes_max=*/true));
  const Tensor entries =
      windows.Entries(x, -std::numeric_limits<double>::infinity());
  const Tensor places = windows.Places(node.Flag("storage_order"));
  // The first of the largest, and never the padding if there is anything else.
  const Tensor is_largest =
      places >= 0 &&
      (entries == Max(StopGradient(entries), {-1}, {.keep_dims = true}) ||
       IsNan(entries));
  const Tensor choices =
      ArgMax(Cast(is_largest, DType::kUInt8), -1, {.keep_dims = true});
  const auto chosen = [&](const Tensor& all) {
    return Squeeze(
        TakeAlongAxis(BroadcastTo(all, entries.shape()), choices, -1), {-1});
  };
  output(chosen(entries));
  if (!node.WantsOutput(1)) return;
  const Dims planes = KeptDims(x.shape(), SpatialAxesOf(x));
  const int64_t count = planes[0] * planes[1];
  node.Output(Reshape(Arange(count), planes) *
                  (x.size() / std::max<int64_t>(count, 1)) +
              chosen(places));
}

void RunAveragePool(Node& node) {
  const PoolWindows windows(node);
  const Tensor x = Computed(node.Input(0));
  const bool counts_padding =
      node.Flag("count_include_pad") && windows.has_padding();
  Tensor y;
  if (!windows.is_plain()) {
    y = Sum(windows.Entries(x, 0), {-1}) /
        windows.Sizes(counts_padding, x.dtype());
  } else {
    y = windows.Pool(x, /*takes_max=*/false);
    if (counts_padding)
      y *= windows.Sizes(false, x.dtype()) / windows.Sizes(true, x.dtype());
  }
  node.Output(Cast(y, node.Input(0).dtype()));
}

double OrderOfPool(const Node& node) {
  const double order = node.opset() < 2 ? node.Float("p", 2)
                                        : static_cast<double>(node.Int("p", 2));
  if (order <= 0) node.Reject("p must be positive, got ", order);
  return order;
}

void RunLpPool(Node& node) {
  node.Output(Norm(PoolWindows(node).Entries(node.Input(0), 0), {-1},
                   {.order = OrderOfPool(node)}));
}

void RunGlobalAveragePool(Node& node) {
  const Tensor& x = ImageInput(node, 0);
  node.Output(Mean(x, SpatialAxesOf(x), {.keep_dims = true}));
}

void RunGlobalMaxPool(Node& node) {
  const Tensor& x = ImageInput(node, 0);
  node.Output(Max(x, SpatialAxesOf(x), {.keep_dims = true}));
}

void RunGlobalLpPool(Node& node) {
  const Tensor& x = ImageInput(node, 0);
  node.Output(Norm(x, SpatialAxesOf(x),
                   {.keep_dims = true, .order = OrderOfPool(node)}));
}

constexpr Operator kPoolingOperators[] = {
    {"AveragePool", 1, RunAveragePool, "X",
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode count_include_pad "
     "dilations kernel_shape pads strides"},
    {"GlobalAveragePool", 1, RunGlobalAveragePool, "X"},
    {"GlobalLpPool", 1, RunGlobalLpPool, "X", "p"},
    {"GlobalMaxPool", 1, RunGlobalMaxPool, "X"},
    {"LpPool", 1, RunLpPool, "X",
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations "
     "kernel_shape p pads strides"},
    {"MaxPool", 1, RunMaxPool, "X",
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations "
     "kernel_shape pads storage_order=0|1 strides",
     kOwnTypes},
};

}  // namespace

Operators PoolingOperators() { return kPoolingOperators; }

}  // namespace tapeflow::internal::onnx
