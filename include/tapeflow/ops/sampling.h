// Reading an image between its pixels, with PyTorch's conventions. The image is
// [batch, spatial axes..., channels], with one to three spatial axes. A pixel
// whose weight is zero has no effect, even if it is ∞ or NaN.

#ifndef TAPEFLOW_OPS_SAMPLING_H_
#define TAPEFLOW_OPS_SAMPLING_H_

#include <cstdint>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {

enum class SampleMode : uint8_t {
  // Resize takes the pixel in which the new one starts, and GridSample the
  // nearest one.
  kNearest,
  // Resize takes the pixel under the new one's centre.
  kNearestExact,
  kLinear,
  // Keys's cubic convolution, with a = -0.75, or -0.5 when antialiasing.
  kCubic,
};

// For example {.mode = SampleMode::kCubic, .antialias = true}.
struct ResizeOptions {
  SampleMode mode = SampleMode::kLinear;
  // These two are for kLinear and kCubic, and only one at a time. The first
  // lines up the centres of the corner pixels, and not their outer edges.
  bool align_corners = false;
  // Widens the filter along an axis that shrinks, as Pillow does.
  bool antialias = false;
};

// `x` with `sizes` on its spatial axes. The nearest modes take any dtype, and
// the others a floating one.
Tensor Resize(const Tensor& x, absl::Span<const int64_t> sizes,
              ResizeOptions options = {});

// What lies outside the image.
enum class SamplePadding : uint8_t { kZeros, kBorder, kReflection };

struct GridSampleOptions {
  SampleMode mode = SampleMode::kLinear;
  SamplePadding padding = SamplePadding::kZeros;
  // -1 and 1 are the centres of the corner pixels, and not their outer edges.
  bool align_corners = false;
};

// The image at the points of `grid`, which is [batch, ..., spatial axes]. The
// result is [batch, ..., channels]. A point is (x, y, z), so its first number
// goes along the width. Each runs from -1 to 1 across the image, and a NaN
// gives NaN. The grid has the image's dtype, or float32 for a 16-bit image.
Tensor GridSample(const Tensor& x, const Tensor& grid,
                  GridSampleOptions options = {});

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_SAMPLING_H_
