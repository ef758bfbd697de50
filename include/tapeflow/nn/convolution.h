#ifndef TAPEFLOW_NN_CONVOLUTION_H_
#define TAPEFLOW_NN_CONVOLUTION_H_

#include <cstdint>

#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/nn/initializers.h"
#include "tapeflow/ops/convolution.h"
#include "tapeflow/ops/window.h"

namespace tapeflow::nn {

// A convolution with a learned kernel, plus a bias for each output channel. Use
// it by the six names below, which are those of the ops.
template <int kAxes, bool kTransposed>
struct Convolution {
  Convolution() = default;
  // `window` is one size, or one for each axis. The groups must divide
  // both numbers of channels.
  Convolution(int64_t in_channels, int64_t out_channels, PerAxis window,
              const ConvOptions& conv_options = {},
              const WeightOptions& weight_options = {});

  // `x` is [batch, (depth, height,) width, in_channels].
  Tensor operator()(const Tensor& x) const;

  Tensor kernel;  // [window..., in_channels / groups, out_channels]
  Tensor bias;
  ConvOptions options;
  TAPEFLOW_FIELDS(kernel, bias, options);
};

using Conv1D = Convolution<1, false>;
using Conv2D = Convolution<2, false>;
using Conv3D = Convolution<3, false>;
using ConvTranspose1D = Convolution<1, true>;
using ConvTranspose2D = Convolution<2, true>;
using ConvTranspose3D = Convolution<3, true>;

}  // namespace tapeflow::nn

#endif  // TAPEFLOW_NN_CONVOLUTION_H_
