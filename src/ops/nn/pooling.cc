#include "tapeflow/ops/pooling.h"

#include <algorithm>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/pooling.h"
#include "src/ops/nn/window.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

void CheckWindow(const char* op, const Dims& window, int64_t axes) {
  CheckSetting(op, "the window", window, axes, 1);
  if (axes > 1 && window[axes - 2] * window[axes - 1] > kMaxWindowSetting) {
    Fail(op, "a window can have at most ", kMaxWindowSetting, " places, got ",
         Listed{window});
  }
}

TensorType InferPool(const OpCall& call, int /*output*/) {
  const char* op = call.op.name;
  const Tensor& x = call.input(0);
  const int64_t axes = x.rank() == 3 ? 1 : 2;
  CheckChannelsLast(op, x, axes);
  const auto settings = AttributesOf<PoolSettings>(call);
  const Dims& sizes = settings.sizes;
  CheckSetting(op, "sizes", sizes, axes, kUnknownDim, kMaxSpatialSize);
  CheckWindow(op, settings.window, axes);
  CheckSetting(op, "stride", settings.strides, axes, 1);
  CheckSetting(op, "padding", settings.padding, axes, 0);
  Dims dims = DimsOf(x.shape());
  std::ranges::copy(sizes, dims.begin() + 1);
  TensorType type = {x.dtype(), Shape(dims, op)};
  if (call.inputs.size() == 2) {
    const Tensor& choices = call.input(1);
    const Shape& pooled =
        PoolOpOf(call.op) == kPoolPut ? x.shape() : type.shape;
    CheckSameDType(op, x, choices);
    if (!MayEqual(choices.shape(), pooled))
      Fail(op, "needs choices of shape ", pooled, ", got ", choices.shape());
  }
  return type;
}

void BatchPool(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  TensorList inputs;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    Dims dims = DimsOf(call.input(i).shape());
    dims[0] = Shape({dims[0], batch.size}, call.op.name).num_elements();
    inputs.push_back(Reshape(batch.Leading(i), dims));
  }
  call.outputs[0] = Reshape(Apply(call.op, Borrow(inputs), call.attributes),
                            Prepend(batch.size, InferPool(call, 0).shape));
}

constexpr Schema<PoolSettings> PoolDef(const char* name, int inputs,
                                       Linearity linearity) {
  return Schema<PoolSettings>({.name = name,
                               .num_inputs = inputs,
                               .infer = InferPool,
                               .batch = BatchPool,
                               .linearity = linearity});
}

// Pools each plane, and then along the depth. In that order, the first of equal
// entries is the first in row-major order.
Tensor PoolByPlanes(const char* op, PoolOp kind, const Tensor& x,
                    const PoolSettings& settings) {
  const auto of_axes = [&](int first, int end) {
    PoolSettings part = settings;
    for (Dims* list : {&part.sizes, &part.window, &part.strides, &part.padding})
      *list = Dims(list->begin() + first, list->begin() + end);
    return part;
  };
  const Shape shape = RequestedShape(op, x.shape());
  const Dims& sizes = settings.sizes;
  Tensor y =
      Reshape(Widen(x), {shape[0] * shape[1], shape[2], shape[3], shape[4]});
  y = Apply(kPoolingOps[kind], {&y}, of_axes(1, 3));
  y = Reshape(y, {shape[0], shape[1],
                  Shape({sizes[1], sizes[2], shape[4]}, op).num_elements()});
  y = Apply(kPoolingOps[kind], {&y}, of_axes(0, 1));
  return Cast(Reshape(y, {shape[0], sizes[0], sizes[1], sizes[2], shape[4]}),
              x.dtype());
}

Tensor Pool(const char* op, PoolOp kind, int64_t axes, const Tensor& x,
            PerAxis window, const PoolOptions& options) {
  return Composite(x, [&](const Tensor& x) {
    CheckChannelsLast(op, x, axes);
    PoolSettings settings;
    settings.window = SettingOf(op, "the window", window, axes, 1);
    CheckWindow(op, settings.window, axes);
    settings.strides = options.stride.count() == 0
                           ? settings.window
                           : SettingOf(op, "stride", options.stride, axes, 1);
    const Dims sizes = SpatialSizes(x.shape(), 1, axes);
    const WindowPlacement placement = PlaceWindows(
        op, sizes, settings.window, settings.strides, options.padding);
    for (int64_t axis = 0; axis < axes; ++axis) {
      const int64_t padding = std::max(options.padding.before()[axis],
                                       options.padding.after()[axis]);
      if (padding > 0 &&
          (padding >= settings.window[axis] || sizes[axis] == 0)) {
        Fail(op, "a window of ", Listed{settings.window}, " on ", x.shape(),
             " would hold only padding, of which axis ", axis + 1, " has ",
             padding, "; it must be less than the window");
      }
    }
    settings.sizes = placement.counts;
    settings.padding = placement.padding;
    if (axes == 3) return PoolByPlanes(op, kind, x, settings);
    return Apply(kPoolingOps[kind], {&x}, settings);
  });
}

}  // namespace

constinit const std::array<Schema<PoolSettings>, kNumPoolOps> kPoolingOps = {
    PoolDef("MaxPool", 1, Linearity::kNone),
    PoolDef("PoolChoose", 1, Linearity::kNone),
    PoolDef("PoolTake", 2, Linearity::kInFirst),
    PoolDef("AveragePool", 1, Linearity::kLinear),
    PoolDef("PoolPut", 2, Linearity::kInFirst),
    PoolDef("PoolSpread", 1, Linearity::kLinear)};

void AddPoolingOps(OpRegistry& ops) {
  for (const OpDef& op : kPoolingOps) ops.Add({&op});
  ops.AddFunction("MaxPool1D", MaxPool1D, {"window"});
  ops.AddFunction("MaxPool2D", MaxPool2D, {"window"});
  ops.AddFunction("MaxPool3D", MaxPool3D, {"window"});
  ops.AddFunction("AveragePool1D", AveragePool1D, {"window"});
  ops.AddFunction("AveragePool2D", AveragePool2D, {"window"});
  ops.AddFunction("AveragePool3D", AveragePool3D, {"window"});
}

}  // namespace internal

Tensor MaxPool1D(const Tensor& x, PerAxis window, const PoolOptions& options) {
  return internal::Pool("MaxPool1D", internal::kPoolMax, 1, x, window, options);
}

Tensor MaxPool2D(const Tensor& x, PerAxis window, const PoolOptions& options) {
  return internal::Pool("MaxPool2D", internal::kPoolMax, 2, x, window, options);
}

Tensor MaxPool3D(const Tensor& x, PerAxis window, const PoolOptions& options) {
  return internal::Pool("MaxPool3D", internal::kPoolMax, 3, x, window, options);
}

Tensor AveragePool1D(const Tensor& x, PerAxis window,
                     const PoolOptions& options) {
  return internal::Pool("AveragePool1D", internal::kPoolAverage, 1, x, window,
                        options);
}

Tensor AveragePool2D(const Tensor& x, PerAxis window,
                     const PoolOptions& options) {
  return internal::Pool("AveragePool2D", internal::kPoolAverage, 2, x, window,
                        options);
}

Tensor AveragePool3D(const Tensor& x, PerAxis window,
                     const PoolOptions& options) {
  return internal::Pool("AveragePool3D", internal::kPoolAverage, 3, x, window,
                        options);
}

}  // namespace tapeflow
