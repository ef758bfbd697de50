// Adaptive pooling goes one axis at a time.

#include <cstdint>
#include <numeric>

#include "src/core/axis_split.h"
#include "src/core/variable_handle.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/sampling.h"
#include "src/ops/nn/window.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/pooling.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

Tensor PoolAxisTo(const char* op, bool is_max, const Tensor& x, int64_t axis,
                  int64_t count) {
  const AxisSplit split(x.shape(), axis);
  const int64_t size = split.size;
  Dims dims = DimsOf(x.shape());
  dims[axis] = count;
  int64_t longest = size / count;
  Tensor windows = x;
  if (size % count != 0) {
    // A window that starts as late in a place as any can reaches the furthest.
    longest = (size + 2 * count - 1 - std::gcd(size, count)) / count;
    const Tensor edges = Arange(count) * size;
    const Tensor starts = FloorDiv(edges, count);
    const Tensor lasts = FloorDiv(edges + (size - 1), count);
    const Tensor places = starts + ExpandDims(Arange(longest), 1);
    if (!is_max) {
      const Tensor weights = Cast(places <= lasts, x.dtype()) /
                             Cast(lasts - starts + 1, x.dtype());
      return SumTapsAlong(op, x, axis, weights, places);
    }
    // A shorter window repeats its last entry, which so cannot win a tie.
    windows = Gather(x, Transpose(Minimum(places, lasts)), axis);
  }
  windows = Reshape(windows, {split.outer * count, longest, split.inner});
  return Reshape(is_max ? MaxPool1D(windows, longest) : Mean(windows, {1}),
                 dims);
}

Tensor PoolTo(const char* op, bool is_max, int64_t axes, const Tensor& x,
              PerAxis given) {
  if (const Widening wide(op, x); wide)
    return wide.Round(PoolTo(op, is_max, axes, wide(x), given));
  return Composite(x, [&](const Tensor& x) {
    CheckChannelsLast(op, x, axes);
    CheckSampledImage(op, x);
    const Dims sizes = SettingOf(op, "the result's size", given, axes, 1);
    const Shape& shape = x.shape();
    if (!is_max && sizes == Dims(axes, 1)) {
      Dims spatial = AllAxes(axes + 1);
      spatial.erase(spatial.begin());
      return Mean(x, spatial, {.keep_dims = true});
    }
    // Taking the last axis first makes the first of equal entries the first in
    // row-major order. A mean is quicker the other way.
    Tensor y = Snapshot(x);
    for (int64_t i = 0; i < axes; ++i) {
      const int64_t axis = is_max ? axes - i : i + 1;
      if (sizes[axis - 1] != shape[axis])
        y = PoolAxisTo(op, is_max, y, axis, sizes[axis - 1]);
    }
    return y;
  });
}

}  // namespace

void AddAdaptivePoolingOps(OpRegistry& ops) {
  ops.AddFunction("AdaptiveMaxPool1D", AdaptiveMaxPool1D, {"sizes"});
  ops.AddFunction("AdaptiveMaxPool2D", AdaptiveMaxPool2D, {"sizes"});
  ops.AddFunction("AdaptiveMaxPool3D", AdaptiveMaxPool3D, {"sizes"});
  ops.AddFunction("AdaptiveAveragePool1D", AdaptiveAveragePool1D, {"sizes"});
  ops.AddFunction("AdaptiveAveragePool2D", AdaptiveAveragePool2D, {"sizes"});
  ops.AddFunction("AdaptiveAveragePool3D", AdaptiveAveragePool3D, {"sizes"});
}

}  // namespace internal

Tensor AdaptiveMaxPool1D(const Tensor& x, PerAxis sizes) {
  return internal::PoolTo("AdaptiveMaxPool1D", true, 1, x, sizes);
}

Tensor AdaptiveMaxPool2D(const Tensor& x, PerAxis sizes) {
  return internal::PoolTo("AdaptiveMaxPool2D", true, 2, x, sizes);
}

Tensor AdaptiveMaxPool3D(const Tensor& x, PerAxis sizes) {
  return internal::PoolTo("AdaptiveMaxPool3D", true, 3, x, sizes);
}

Tensor AdaptiveAveragePool1D(const Tensor& x, PerAxis sizes) {
  return internal::PoolTo("AdaptiveAveragePool1D", false, 1, x, sizes);
}

Tensor AdaptiveAveragePool2D(const Tensor& x, PerAxis sizes) {
  return internal::PoolTo("AdaptiveAveragePool2D", false, 2, x, sizes);
}

Tensor AdaptiveAveragePool3D(const Tensor& x, PerAxis sizes) {
  return internal::PoolTo("AdaptiveAveragePool3D", false, 3, x, sizes);
}

}  // namespace tapeflow
