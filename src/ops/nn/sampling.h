// The steps of Resize and GridSample, for operators with other conventions.
// Coordinates count pixels, with the centre of the first at 0.

#ifndef TAPEFLOW_SRC_OPS_NN_SAMPLING_H_
#define TAPEFLOW_SRC_OPS_NN_SAMPLING_H_

#include <cstdint>
#include <string_view>

#include "absl/types/span.h"
#include "src/ops/nn/taps.h"
#include "tapeflow/ops/sampling.h"

namespace tapeflow::internal {

// The mode that PyTorch calls "nearest", "nearest-exact", "linear" or "cubic",
// and the padding that it calls "zeros", "border" or "reflection".
SampleMode SampleModeNamed(const char* op, std::string_view name);
SamplePadding SamplePaddingNamed(const char* op, std::string_view name);

// `x` has a batch axis, one to three spatial ones and channels.
void CheckSampledImage(const char* op, const Tensor& x);

struct AxisFilter {
  bool is_cubic = false;
  double cubic_a = -0.75;
  // How many times wider it is than usual, 1 or more.
  double stretch = 1;
  // Whether what falls outside the axis has no weight. Otherwise it reads the
  // pixel at that end.
  bool exclude_outside = false;
};

// Replaces `axis` of `x` by its values at a float64 vector of coordinates.
Tensor FilterAxis(const char* op, const Tensor& x, int64_t axis,
                  const Tensor& coordinates, const AxisFilter& filter);

// The axes whose sizes differ, in the order that is quickest to resize them in.
Dims ResizingOrder(const Shape& from, absl::Span<const int64_t> to);

// The taps for coordinates of [batch, points] on an axis of `size`.
Taps TapsOnAxis(const char* op, const Tensor& coordinates, int64_t size,
                GridSampleOptions options);

// The image at such coordinates for each spatial axis in order, as
// [batch, points, channels].
Tensor SamplePixels(const char* op, const Tensor& x,
                    absl::Span<const Tensor> coordinates,
                    GridSampleOptions options);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_NN_SAMPLING_H_
