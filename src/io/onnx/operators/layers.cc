#include "src/io/onnx/operators/layers.h"

#include <algorithm>
#include <utility>

#include "src/ops/nn/window.h"

namespace tapeflow::internal::onnx {

const Tensor& InputOfShape(const Node& node, size_t i,
                           absl::Span<const int64_t> shape) {
  const Tensor& x = node.Input(i);
  if (!std::ranges::equal(x.shape(), shape))
    node.Reject("input ", i, " must have the shape ", Listed{shape}, ", got ",
                x.shape());
  return x;
}

const Tensor& ImageInput(const Node& node, int64_t least_axes) {
  const Tensor& x = node.Input(0);
  if (x.rank() < least_axes + 2)
    node.Reject("needs an input of rank ", least_axes + 2, " or more, got ",
                x.type());
  return x;
}

Dims WindowSetting(const Node& node, std::string_view name, int64_t count,
                   int64_t least) {
  Dims values = node.Ints(name);
  if (values.empty()) values.assign(count, least);
  const auto fits = [&](int64_t value) {
    return value >= least && value <= kMaxWindowSetting;
  };
  if (std::ssize(values) != count || !std::ranges::all_of(values, fits)) {
    node.Reject(name, " must be ", count, " numbers from ", least, " to ",
                kMaxWindowSetting, ", got ", Listed{values});
  }
  return values;
}

Windows::Windows(const Node& node, Dims kernel_shape)
    : kernel(std::move(kernel_shape)) {
  if (axes() > 3) node.Refuse("a window of ", axes(), " axes");
  for (const int64_t size : kernel) {
    if (size < 1 || size > kMaxWindowSetting)
      node.Reject("a window's sizes must be from 1 to ", kMaxWindowSetting,
                  ", got ", Listed{kernel});
  }
  strides = WindowSetting(node, "strides", axes(), 1);
  dilations = WindowSetting(node, "dilations", axes(), 1);
  const Dims pads = WindowSetting(node, "pads", 2 * axes(), 0);
  if (node.String("auto_pad", "NOTSET") != "NOTSET" &&
      std::ranges::max(pads) > 0)
    node.Reject("pads cannot be given with auto_pad");
  before.assign(pads.begin(), pads.begin() + axes());
  after.assign(pads.begin() + axes(), pads.end());
}

void Windows::PadAutomatically(const Node& node, const Shape& image) {
  const std::string_view mode = node.String("auto_pad", "NOTSET");
  if (!mode.starts_with("SAME")) return;
  for (int64_t axis = 0; axis < axes(); ++axis) {
    const int64_t size = image[axis + 2];
    const int64_t last_start = (size - 1) / strides[axis] * strides[axis];
    const int64_t total = std::max<int64_t>(last_start + Span(axis) - size, 0);
    before[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[axis] = total - before[axis];
  }
}

Padding Windows::padding() const {
  return Padding::Uneven(ToPerAxis(before), ToPerAxis(after));
}

PerAxis ToPerAxis(const Dims& numbers) {
  if (numbers.size() == 1) return numbers[0];
  if (numbers.size() == 2) return {numbers[0], numbers[1]};
  return {numbers[0], numbers[1], numbers[2]};
}

}  // namespace tapeflow::internal::onnx
