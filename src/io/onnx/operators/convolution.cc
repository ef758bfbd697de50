// ONNX has the channels first, and the library last. Under Trace the transposes
// between neighbouring layers cancel.

#include "tapeflow/ops/convolution.h"

#include <string_view>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/layers.h"
#include "src/ops/checks.h"
#include "src/ops/nn/window.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::onnx {
namespace {

Windows WindowsOfFilters(const Node& node, const Tensor& weights) {
  const Tensor& x = ImageInput(node, 1);
  if (weights.rank() != x.rank())
    node.Reject("an input of shape ", x.shape(),
                " cannot have weights of shape ", weights.shape());
  const Dims kernel(weights.shape().begin() + 2, weights.shape().end());
  if (node.Has("kernel_shape") && node.Ints("kernel_shape") != kernel)
    node.Reject("kernel_shape does not match the weights' shape, ",
                weights.shape());
  return {node, kernel};
}

// Adds any bias, and puts the channels first again.
void OutputConvolved(Node& node, Tensor y) {
  if (node.HasInput(2)) y += Computed(InputOfShape(node, 2, {y.shape()[-1]}));
  node.Output(MoveAxis(Cast(y, node.Input(0).dtype()), -1, 1));
}

void RunConv(Node& node) {
  OutputConvolved(
      node, ConvolveAs(node, Computed(node.Input(0)), Computed(node.Input(1))));
}

// From [inputs, outputs / groups, ...] to [..., inputs / groups, outputs].
Tensor TransposedFilters(const Node& node, const Tensor& weights,
                         int64_t groups) {
  if (groups == 1) return MoveAxis(MoveAxis(weights, 0, -1), 0, -1);
  Dims dims = DimsOf(weights.shape());
  if (groups < 1 || dims[0] % groups != 0)
    node.Reject("group must divide the ", dims[0], " input channels, got ",
                groups);
  dims[0] /= groups;
  dims.insert(dims.begin(), groups);
  const Tensor split =
      MoveAxis(MoveAxis(MoveAxis(Reshape(weights, dims), 1, -1), 0, -1), 0, -1);
  return MergeAxes(split, {split.rank() - 2, split.rank() - 1});
}

void RunConvTranspose(Node& node) {
  const Windows windows = WindowsOfFilters(node, node.Input(1));
  const int64_t axes = windows.axes();
  const Tensor x = MoveAxis(Computed(node.Input(0)), 1, -1);
  const Dims extra = WindowSetting(node, "output_padding", axes, 0);
  Dims wanted = node.Ints("output_shape");
  // Some exporters list the batch and the channels too.
  if (std::ssize(wanted) == axes + 2)
    wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty())
    CheckSetting("ConvTranspose", "output_shape", wanted, axes, 0);
  const int64_t groups = node.Int("group", 1);
  constexpr decltype(&ConvTranspose1D) kByAxes[] = {
      ConvTranspose1D, ConvTranspose2D, ConvTranspose3D};
  // The whole output is made, and then cropped or extended.
  Tensor y = kByAxes[axes - 1](
      x, TransposedFilters(node, Computed(node.Input(1)), groups),
      {.stride = ToPerAxis(windows.strides),
       .dilation = ToPerAxis(windows.dilations),
       .groups = groups});
  const std::string_view mode = node.String("auto_pad", "NOTSET");
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t made = y.shape()[axis + 1];
    int64_t first = windows.before[axis];
    int64_t size = made + extra[axis] - first - windows.after[axis];
    if (!wanted.empty() || mode.starts_with("SAME")) {
      size = wanted.empty() ? x.shape()[axis + 1] * windows.strides[axis]
                            : wanted[axis];
      const int64_t cropped = made + extra[axis] - size;
      if (cropped < 0 && wanted.empty())
        node.Refuse("auto_pad with a stride that is longer than the window");
      first = cropped < 0            ? 0
              : mode == "SAME_UPPER" ? cropped / 2
                                     : cropped - cropped / 2;
    }
    if (size < 0) node.Reject("the pads crop more than all of axis ", axis + 2);
    if (first + size > made) y = Unslice(y, axis + 1, 0, 1, first + size);
    y = SliceCount(y, axis + 1, first, 1, size);
  }
  OutputConvolved(node, y);
}

constexpr Operator kConvolutionOperators[] = {
    {"Conv", 1, RunConv, "X W B",
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape "
     "pads strides"},
    {"ConvTranspose", 1, RunConvTranspose, "X W B",
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape "
     "output_padding output_shape pads strides"},
};

}  // namespace

Tensor ConvolveAs(const Node& node, const Tensor& x, const Tensor& weights) {
  Windows windows = WindowsOfFilters(node, weights);
  windows.PadAutomatically(node, x.shape());
  Dims order = AllAxes(x.rank());
  order.erase(order.begin(), order.begin() + 2);
  order.insert(order.end(), {1, 0});
  constexpr decltype(&Conv1D) kByAxes[] = {Conv1D, Conv2D, Conv3D};
  return kByAxes[windows.axes() - 1](MoveAxis(x, 1, -1),
                                     Transpose(weights, order),
                                     {.stride = ToPerAxis(windows.strides),
                                      .padding = windows.padding(),
                                      .dilation = ToPerAxis(windows.dilations),
                                      .groups = node.Int("group", 1)});
}

Operators ConvolutionOperators() { return kConvolutionOperators; }

}  // namespace tapeflow::internal::onnx
