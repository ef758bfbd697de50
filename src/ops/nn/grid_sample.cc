// The weights of the taps are ordinary ops on the grid, so the derivatives by
// the grid follow from theirs.

#include <cstdint>
#include <string_view>
#include <vector>

#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/sampling.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

constexpr const char* kGridSampleName = "GridSample";

// Mirrors coordinates at the ends of the axis until they are between them.
Tensor ReflectedInto(const Tensor& coordinates, double size,
                     bool align_corners) {
  const double low = align_corners ? 0 : -0.5;
  const double span = size - 1 - 2 * low;
  if (span == 0) return coordinates * 0;
  const Tensor past = Abs(coordinates - low);
  const Tensor rest =
      past - Floor(StopGradient(past) / (2 * span)) * (2 * span);
  return Where(rest > span, 2 * span - rest, rest) + low;
}

// The weights of the pixels around a point that is `t` past one of them. Each
// row of the table is a coefficient of their polynomials, the highest first.
Tensor WeightsAround(const Tensor& t, bool is_cubic) {
  constexpr double kA = -0.75;
  const Tensor table =
      is_cubic ? Constant<double>({kA, kA + 2, -kA - 2, -kA,          //
                                   -2 * kA, -kA - 3, 2 * kA + 3, kA,  //
                                   kA, 0, -kA, 0,                     //
                                   0, 1, 0, 0},
                                  {4, 4, 1})
               : Constant<double>({-1, 1, 1, 0}, {2, 2, 1});
  Tensor weights;
  for (const Tensor& coefficient : Unstack(Cast(table, t.dtype())))
    weights = weights.defined() ? weights * t + coefficient : coefficient;
  return weights;
}

// C names the mode and the padding.
struct NamedGridOptions {
  std::string_view mode = "linear";
  std::string_view padding = "zeros";
  bool align_corners = false;
};

Tensor GridSampleByNames(const Tensor& x, const Tensor& grid,
                         NamedGridOptions options) {
  return GridSample(x, grid,
                    {SampleModeNamed(kGridSampleName, options.mode),
                     SamplePaddingNamed(kGridSampleName, options.padding),
                     options.align_corners});
}

}  // namespace

void AddGridSampleOps(OpRegistry& ops) {
  ops.AddFunction(kGridSampleName, GridSampleByNames);
}

SamplePadding SamplePaddingNamed(const char* op, std::string_view name) {
  if (name == "zeros") return SamplePadding::kZeros;
  if (name == "border") return SamplePadding::kBorder;
  if (name == "reflection") return SamplePadding::kReflection;
  Fail(op, "the padding must be zeros, border or reflection, got '", name, "'");
}

Taps TapsOnAxis(const char* op, const Tensor& coordinates, int64_t size,
                GridSampleOptions options) {
  const DType dtype = coordinates.dtype();
  if (IsSinglePrecision(dtype) && size > 1 << 24)
    Fail(op, "float32 cannot number the ", size, " pixels of an axis");
  const auto length = static_cast<double>(size);
  const bool is_cubic = options.mode == SampleMode::kCubic;
  const bool reflects = options.padding == SamplePadding::kReflection;
  const bool has_zeros = options.padding == SamplePadding::kZeros;
  // A cubic pads each of its taps, and the other modes pad the point. Far
  // outside the image nothing changes, so an ∞ can be brought near.
  Tensor at = ExpandDims(coordinates, 1);
  if (!is_cubic && !has_zeros) {
    if (reflects) at = ReflectedInto(at, length, options.align_corners);
    at = Where(at <= 0, 0, Where(at >= length - 1, length - 1, at));
  } else if (!reflects) {
    at = Clamp(at, -3, length + 2);
  }

  Tensor places;
  Tensor weights;
  if (is_cubic || options.mode == SampleMode::kLinear) {
    const Tensor below = Floor(StopGradient(at));
    const Tensor steps = is_cubic ? Arange(-1, 3) : Arange(2);
    places = below + Cast(ExpandDims(steps, 1), dtype);
    weights = WeightsAround(at - below, is_cubic);
  } else {
    places = Round(StopGradient(at));
    // This is NaN where the point is.
    weights = places * 0 + 1;
  }
  if (is_cubic && reflects)
    places = ReflectedInto(places, length, options.align_corners);
  const Tensor inside = Clamp(places, 0, length - 1);
  if (has_zeros) weights = weights * Cast(inside == places, dtype);
  return {weights, UncheckedCast(inside, DType::kInt32)};
}

Tensor SamplePixels(const char* op, const Tensor& x,
                    absl::Span<const Tensor> coordinates,
                    GridSampleOptions options) {
  Taps taps;
  int64_t pixels = 1;
  for (int64_t axis = 0; axis < std::ssize(coordinates); ++axis) {
    const int64_t size = x.shape()[axis + 1];
    const Taps along = TapsOnAxis(op, coordinates[axis], size, options);
    taps = axis == 0 ? along : JoinTaps(taps, along, size);
    pixels *= size;
  }
  return Squeeze(
      SumTaps(op, Reshape(x, {x.shape()[0], 1, pixels, x.shape()[-1]}), taps),
      {1});
}

}  // namespace internal

Tensor GridSample(const Tensor& x, const Tensor& grid,
                  GridSampleOptions options) {
  constexpr const char* kName = internal::kGridSampleName;
  internal::CheckFloating(kName, x);
  if (const internal::Widening wide(kName, x); wide) {
    return wide.Round(GridSample(
        wide(x), grid.dtype() == DType::kFloat32 ? grid : wide(grid), options));
  }
  internal::CheckSameDType(kName, x, grid);
  return internal::Composite(x, grid, [&](const Tensor& x, const Tensor& grid) {
    internal::CheckSampledImage(kName, x);
    const int64_t batch = x.shape()[0];
    const int64_t axes = x.rank() - 2;
    if (grid.rank() < 2 || grid.shape()[0] != batch ||
        grid.shape()[-1] != axes) {
      internal::Fail(kName, "an input of shape ", x.shape(),
                     ", with its channels last, needs a grid of shape [", batch,
                     ", ..., ", axes, "], got ", grid.shape());
    }
    Dims dims = internal::DimsOf(internal::RequestedShape(kName, grid.shape()));
    const int64_t points =
        Shape({dims.data() + 1, dims.size() - 2}).num_elements();
    const std::vector<Tensor> numbers =
        Unstack(Reshape(grid, {batch, points, axes}), -1);
    std::vector<Tensor> coordinates;
    coordinates.reserve(axes);
    for (int64_t axis = 0; axis < axes; ++axis) {
      const auto size = static_cast<double>(x.shape()[axis + 1]);
      const Tensor from_start = numbers[axes - 1 - axis] + 1;
      coordinates.push_back(options.align_corners
                                ? from_start * ((size - 1) / 2)
                                : from_start * (size / 2) - 0.5);
    }
    dims.back() = x.shape()[-1];
    return Reshape(internal::SamplePixels(kName, x, coordinates, options),
                   dims);
  });
}

}  // namespace tapeflow
