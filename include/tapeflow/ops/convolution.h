// Convolutions of floating tensors, with the channels last. As in other
// libraries for networks, the kernel is not flipped.

#ifndef TAPEFLOW_OPS_CONVOLUTION_H_
#define TAPEFLOW_OPS_CONVOLUTION_H_

#include <cstdint>

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/window.h"

namespace tapeflow {

// For example {.stride = 2, .padding = Padding::kSame}.
struct ConvOptions {
  PerAxis stride = 1;
  Padding padding = 0;
  // The distance between the places that neighbouring weights meet.
  PerAxis dilation = 1;
  // The input and output channels are cut into this many runs, and each run of
  // outputs sees one run of inputs. One for each input channel is "depthwise".
  int64_t groups = 1;
  // For a transposed convolution: places added at the end of its output, fewer
  // than the stride.
  PerAxis output_padding = 0;

  friend bool operator==(const ConvOptions&, const ConvOptions&) = default;
};

// y[n, i, o] = Σ x[n, i stride + k dilation - padding, c] kernel[k, c, o].
// `x` is [batch, width, in_channels], and `kernel` is
// [width, in_channels / groups, out_channels].
Tensor Conv1D(const Tensor& x, const Tensor& kernel,
              const ConvOptions& options = {});

// The same for an `x` of [batch, height, width, in_channels] and a `kernel` of
// [height, width, in_channels / groups, out_channels].
Tensor Conv2D(const Tensor& x, const Tensor& kernel,
              const ConvOptions& options = {});

// And with a depth before the height, in both.
Tensor Conv3D(const Tensor& x, const Tensor& kernel,
              const ConvOptions& options = {});

// Adds x[n, i, c] kernel[k, c, o] to y[n, i stride + k dilation - padding, o],
// so the stride enlarges and the padding crops. With Padding::kSame the output
// is `stride` times as large as `x`. The shapes are as above.
Tensor ConvTranspose1D(const Tensor& x, const Tensor& kernel,
                       const ConvOptions& options = {});
Tensor ConvTranspose2D(const Tensor& x, const Tensor& kernel,
                       const ConvOptions& options = {});
Tensor ConvTranspose3D(const Tensor& x, const Tensor& kernel,
                       const ConvOptions& options = {});

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_CONVOLUTION_H_
