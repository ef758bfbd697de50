// The checks and the arithmetic of sizes that convolution and pooling share.

#ifndef TAPEFLOW_SRC_OPS_NN_WINDOW_H_
#define TAPEFLOW_SRC_OPS_NN_WINDOW_H_

#include <cstdint>

#include "src/core/op.h"
#include "tapeflow/ops/window.h"

namespace tapeflow::internal {

// With these bounds no position overflows, and float32 can number the places of
// a window.
inline constexpr int64_t kMaxWindowSetting = int64_t{1} << 24;
inline constexpr int64_t kMaxSpatialSize = int64_t{1} << 36;

// Such as "height, width", for a message.
const char* SpatialAxisNames(int64_t axes);

// `x` is floating and has a batch axis, `axes` spatial ones and channels.
void CheckChannelsLast(const char* op, const Tensor& x, int64_t axes);

// The `axes` sizes from axis `first` on.
Dims SpatialSizes(const Shape& shape, int64_t first, int64_t axes);

// A number from `least` to `most` for each of the `axes`.
void CheckSetting(const char* op, const char* name, const Dims& values,
                  int64_t axes, int64_t least,
                  int64_t most = kMaxWindowSetting);
Dims SettingOf(const char* op, const char* name, PerAxis given, int64_t axes,
               int64_t least);

// The places that windows take, on each axis.
struct WindowPlacement {
  Dims padding;  // How far the first starts before the input.
  Dims counts;
};

// Slides a window that covers `spans` over `sizes`. Either may be unknown.
WindowPlacement PlaceWindows(const char* op, const Dims& sizes,
                             const Dims& spans, const Dims& strides,
                             const Padding& padding);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_NN_WINDOW_H_
