// An image is resized one axis at a time. The taps depend only on the sizes, so
// a trace computes them once.

#include <algorithm>
#include <cmath>
#include <string_view>

#include "src/core/variable_handle.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/sampling.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

constexpr const char* kResizeName = "Resize";

bool IsNearestMode(SampleMode mode) {
  return mode == SampleMode::kNearest || mode == SampleMode::kNearestExact;
}

// Keys's kernel at distances of 0 or more.
Tensor CubicWeights(const Tensor& d, double a) {
  return Where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,
               Where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0));
}

// PyTorch finds these in float32, whose rounding decides a place that is on the
// edge of two pixels. Long axes need more digits.
Tensor NearestPixels(int64_t from, int64_t to, bool by_centre) {
  const DType dtype =
      std::max(from, to) < 1 << 16 ? DType::kFloat32 : DType::kFloat64;
  const Tensor places = (Cast(Arange(to), dtype) + (by_centre ? 0.5 : 0.0)) *
                        (static_cast<double>(from) / static_cast<double>(to));
  return UncheckedCast(Minimum(places, from - 1), DType::kInt64);
}

Tensor ResizeAxis(const Tensor& x, int64_t axis, int64_t size,
                  ResizeOptions options) {
  if (IsNearestMode(options.mode)) {
    const bool by_centre = options.mode == SampleMode::kNearestExact;
    return Gather(x, NearestPixels(x.shape()[axis], size, by_centre), axis);
  }
  const auto from = static_cast<double>(x.shape()[axis]);
  const auto to = static_cast<double>(size);
  const Tensor places = Cast(Arange(size), DType::kFloat64);
  const Tensor coordinates = options.align_corners
                                 ? places * (from - 1) / std::max(to - 1, 1.0)
                                 : (places + 0.5) * from / to - 0.5;
  AxisFilter filter = {.is_cubic = options.mode == SampleMode::kCubic};
  if (options.antialias) {
    filter.cubic_a = -0.5;
    filter.stretch = std::max(from / to, 1.0);
    filter.exclude_outside = true;
  }
  return FilterAxis(kResizeName, x, axis, coordinates, filter);
}

// C names the mode.
struct NamedResizeOptions {
  std::string_view mode = "linear";
  bool align_corners = false;
  bool antialias = false;
};

Tensor ResizeByNames(const Tensor& x, absl::Span<const int64_t> sizes,
                     NamedResizeOptions options) {
  return Resize(x, sizes,
                {SampleModeNamed(kResizeName, options.mode),
                 options.align_corners, options.antialias});
}

}  // namespace

void AddResizeOps(OpRegistry& ops) {
  ops.AddFunction(kResizeName, ResizeByNames, {"sizes"});
}

SampleMode SampleModeNamed(const char* op, std::string_view name) {
  if (name == "nearest") return SampleMode::kNearest;
  if (name == "nearest-exact") return SampleMode::kNearestExact;
  if (name == "linear") return SampleMode::kLinear;
  if (name == "cubic") return SampleMode::kCubic;
  Fail(op, "the mode must be nearest, nearest-exact, linear or cubic, got '",
       name, "'");
}

void CheckSampledImage(const char* op, const Tensor& x) {
  if (x.rank() < 3 || x.rank() > 5) {
    Fail(op, "needs an input of shape [batch, (depth, height,) width, ",
         "channels], got ", x.shape());
  }
  RequestedShape(op, x.shape());
  if (std::count(x.shape().begin() + 1, x.shape().end() - 1, 0) > 0)
    Fail(op, "needs an image with pixels, got shape ", x.shape());
}

Tensor FilterAxis(const char* op, const Tensor& x, int64_t axis,
                  const Tensor& coordinates, const AxisFilter& filter) {
  const double radius = (filter.is_cubic ? 2 : 1) * filter.stretch;
  const Tensor places =
      Floor(coordinates - radius) +
      Reshape(Arange(1.0, std::ceil(2 * radius) + 1), {-1, 1});
  const Tensor distances = Abs(places - coordinates) / filter.stretch;
  Tensor weights = filter.is_cubic ? CubicWeights(distances, filter.cubic_a)
                                   : Relu(1 - distances);
  if (filter.exclude_outside)
    weights = Where(places < 0 || places >= x.shape()[axis], 0, weights);
  if (filter.exclude_outside || filter.stretch > 1)
    weights = weights / Sum(weights, {0});
  return SumTapsAlong(op, x, axis, weights, places);
}

// Shrinking comes first. Inner axes, whose rows are short and so cost the most,
// have their turn while the image is smallest.
Dims ResizingOrder(const Shape& from, absl::Span<const int64_t> to) {
  Dims order;
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    if (to[axis] < from[axis]) order.push_back(axis);
  }
  for (int64_t axis = std::ssize(to) - 1; axis >= 0; --axis) {
    if (to[axis] > from[axis]) order.push_back(axis);
  }
  return order;
}

}  // namespace internal

Tensor Resize(const Tensor& x, absl::Span<const int64_t> sizes,
              ResizeOptions options) {
  using internal::Fail;
  constexpr const char* kName = internal::kResizeName;
  if (!internal::IsNearestMode(options.mode)) {
    internal::CheckFloating(kName, x);
    if (options.align_corners && options.antialias)
      Fail(kName, "takes align_corners or antialias, but not both");
    if (const internal::Widening wide(kName, x); wide)
      return wide.Round(Resize(wide(x), sizes, options));
  } else if (options.align_corners || options.antialias) {
    Fail(kName, "align_corners and antialias are for kLinear and kCubic");
  }
  return internal::Composite(x, [&](const Tensor& x) {
    internal::CheckSampledImage(kName, x);
    if (std::ssize(sizes) != x.rank() - 2 || std::ranges::min(sizes) < 1) {
      Fail(kName, "shape ", x.shape(), " needs a size of 1 or more for each ",
           "axis between the batch and the channels, got ",
           internal::Listed{sizes});
    }
    Dims dims = internal::DimsOf(x.shape());
    std::ranges::copy(sizes, dims.begin() + 1);
    Tensor y = internal::Snapshot(x);
    for (const int64_t axis :
         internal::ResizingOrder(x.shape(), Shape(dims, kName)))
      y = internal::ResizeAxis(y, axis, dims[axis], options);
    return y;
  });
}

}  // namespace tapeflow
