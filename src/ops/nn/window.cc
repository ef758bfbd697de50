#include "src/ops/nn/window.h"

#include <algorithm>

#include "src/ops/checks.h"

namespace tapeflow::internal {

const char* SpatialAxisNames(int64_t axes) {
  if (axes == 1) return "width";
  return axes == 2 ? "height, width" : "depth, height, width";
}

void CheckChannelsLast(const char* op, const Tensor& x, int64_t axes) {
  CheckFloating(op, x);
  if (x.rank() != axes + 2) {
    Fail(op, "needs an input of shape [batch, ", SpatialAxisNames(axes),
         ", channels], got ", x.shape());
  }
  CheckSetting(op, "the input's size", SpatialSizes(x.shape(), 1, axes), axes,
               kUnknownDim, kMaxSpatialSize);
}

Dims SpatialSizes(const Shape& shape, int64_t first, int64_t axes) {
  return {shape.begin() + first, shape.begin() + first + axes};
}

void CheckSetting(const char* op, const char* name, const Dims& values,
                  int64_t axes, int64_t least, int64_t most) {
  if (std::ssize(values) != axes) {
    Fail(op, name, " needs one number", axes == 1 ? "" : Text(" or ", axes),
         ", got ", Listed{values});
  }
  for (const int64_t value : values) {
    if (value < least || value > most) {
      Fail(op, name, " must be from ", std::max<int64_t>(least, 0), " to ",
           most, ", got ", Listed{values});
    }
  }
}

Dims SettingOf(const char* op, const char* name, PerAxis given, int64_t axes,
               int64_t least) {
  Dims values(given.count() == 1 ? axes : given.count());
  for (int64_t axis = 0; axis < std::ssize(values); ++axis)
    values[axis] = given[axis];
  CheckSetting(op, name, values, axes, least);
  return values;
}

WindowPlacement PlaceWindows(const char* op, const Dims& sizes,
                             const Dims& spans, const Dims& strides,
                             const Padding& padding) {
  const int64_t axes = std::ssize(sizes);
  WindowPlacement placement = {
      SettingOf(op, "padding", padding.before(), axes, 0),
      Dims(axes, kUnknownDim)};
  const Dims after = SettingOf(op, "padding", padding.after(), axes, 0);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t size = sizes[axis];
    const int64_t span = spans[axis];
    const int64_t stride = strides[axis];
    if (size == kUnknownDim || span == kUnknownDim) continue;
    if (padding.is_same()) {
      const int64_t count = (size + stride - 1) / stride;
      placement.counts[axis] = count;
      placement.padding[axis] =
          std::max<int64_t>((count - 1) * stride + span - size, 0) / 2;
      continue;
    }
    const int64_t padded = placement.padding[axis] + size + after[axis];
    if (padded < span) {
      Fail(op, "the window covers ", span, " places of axis ", axis + 1,
           ", but the input has only ", padded, " with its padding");
    }
    placement.counts[axis] = (padded - span) / stride + 1;
  }
  return placement;
}

}  // namespace tapeflow::internal
