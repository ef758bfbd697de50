// What the operators for the layers of a network share.

#ifndef TAPEFLOW_SRC_IO_ONNX_OPERATORS_LAYERS_H_
#define TAPEFLOW_SRC_IO_ONNX_OPERATORS_LAYERS_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "src/io/onnx/node.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/window.h"

namespace tapeflow::internal::onnx {

// `x` in the dtype that it is computed in, so that a formula of several ops
// rounds to float16 only once.
inline Tensor Computed(const Tensor& x) {
  return IsNarrow(x.dtype()) ? Cast(x, ComputedDTypeOf(x.dtype())) : x;
}

// Input i, which is rejected unless it has this shape.
const Tensor& InputOfShape(const Node& node, size_t i,
                           absl::Span<const int64_t> shape);

// Input 0, which must be [batch, channels, ...] with at least `least_axes`
// more.
const Tensor& ImageInput(const Node& node, int64_t least_axes);

// The list of this name, which has `count` numbers from `least` on. If the node
// has none, they are all `least`.
Dims WindowSetting(const Node& node, std::string_view name, int64_t count,
                   int64_t least);

// How a window moves over each of the one to three spatial axes of an image.
struct Windows {
  // Reads the strides, dilations and pads, but leaves auto_pad to the caller.
  Windows(const Node& node, Dims kernel_shape);

  // Pads an image of this shape as auto_pad says.
  void PadAutomatically(const Node& node, const Shape& image);

  int64_t axes() const { return std::ssize(kernel); }
  // How many places the dilated window covers.
  int64_t Span(int64_t axis) const {
    return (kernel[axis] - 1) * dilations[axis] + 1;
  }
  Padding padding() const;

  Dims kernel;
  Dims strides;
  Dims dilations;
  Dims before;
  Dims after;
};

PerAxis ToPerAxis(const Dims& numbers);

// The node's convolution of `x` and `weights`, with the channels of the result
// last.
Tensor ConvolveAs(const Node& node, const Tensor& x, const Tensor& weights);

// Activations that recurrent layers name too.
Tensor Elu(const Tensor& x, double alpha);
Tensor HardSigmoid(const Tensor& x, double alpha, double beta);
Tensor Softsign(const Tensor& x);
Tensor ThresholdedRelu(const Tensor& x, double alpha);

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_OPERATORS_LAYERS_H_
