// Pooling of floating tensors, each channel by itself. `x` is
// [batch, width, channels] in 1-D, [batch, height, width, channels] in 2-D, and
// has a depth before the height in 3-D.

#ifndef TAPEFLOW_OPS_POOLING_H_
#define TAPEFLOW_OPS_POOLING_H_

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/window.h"

namespace tapeflow {

// For example {.stride = 2, .padding = 1}.
struct PoolOptions {
  // By default the size of the window, so that windows do not overlap.
  PerAxis stride = {};
  // Less than the window. It holds no entries, so it changes neither a maximum
  // nor an average.
  Padding padding = 0;

  friend bool operator==(const PoolOptions&, const PoolOptions&) = default;
};

// The largest entry of each window, or NaN if it has one. Among equal entries
// the first, in row-major order, gets the whole gradient.
Tensor MaxPool1D(const Tensor& x, PerAxis window,
                 const PoolOptions& options = {});
Tensor MaxPool2D(const Tensor& x, PerAxis window,
                 const PoolOptions& options = {});
Tensor MaxPool3D(const Tensor& x, PerAxis window,
                 const PoolOptions& options = {});

// The mean of the entries of each window.
Tensor AveragePool1D(const Tensor& x, PerAxis window,
                     const PoolOptions& options = {});
Tensor AveragePool2D(const Tensor& x, PerAxis window,
                     const PoolOptions& options = {});
Tensor AveragePool3D(const Tensor& x, PerAxis window,
                     const PoolOptions& options = {});

// The same with the windows that give a result of `sizes`. Window i of m, on an
// axis of n, runs from ⌊i n / m⌋ up to ⌈(i + 1) n / m⌉, as in PyTorch.
Tensor AdaptiveMaxPool1D(const Tensor& x, PerAxis sizes);
Tensor AdaptiveMaxPool2D(const Tensor& x, PerAxis sizes);
Tensor AdaptiveMaxPool3D(const Tensor& x, PerAxis sizes);
Tensor AdaptiveAveragePool1D(const Tensor& x, PerAxis sizes);
Tensor AdaptiveAveragePool2D(const Tensor& x, PerAxis sizes);
Tensor AdaptiveAveragePool3D(const Tensor& x, PerAxis sizes);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_POOLING_H_
