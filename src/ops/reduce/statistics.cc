#include "tapeflow/ops/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr ReduceOptions kKeepDims = {.keep_dims = true};

Tensor EuclideanNorm(const Tensor& x, const Dims& axes, bool keep_dims) {
  const Tensor rows = internal::MergeAxes(x, axes);
  const Tensor norm = internal::Apply(internal::kNorm, {&rows});
  return keep_dims ? Reshape(norm, internal::KeptDims(x.shape(), axes)) : norm;
}

Dims CheckedAxes(const char* op, const Tensor& x,
                 absl::Span<const int64_t> axes) {
  internal::CheckFloatingOrComplex(op, x);
  return internal::NormalizeAxes(op, axes, x.shape());
}

// The second pass removes the rounding error of the first mean, so that equal
// elements give exact zeros. A shift does not change the result, and so the
// first mean needs no derivative.
Tensor Centered(const Tensor& x, const Dims& axes) {
  const Tensor rough = x - internal::RoughMean(x, axes, /*keep_dims=*/true);
  return rough - Mean(rough, axes, kKeepDims);
}

double DegreesOfFreedom(const Tensor& x, const Dims& axes, int64_t ddof) {
  double count = 1;
  for (const int64_t axis : axes) count *= static_cast<double>(x.shape()[axis]);
  return std::max(count - static_cast<double>(ddof), 0.0);
}

// The magnitude that has the largest power, or its limit for no elements.
Tensor DominantMagnitude(const Tensor& x, const Dims& axes, double order,
                         ReduceOptions options) {
  if (x.size() == 0) return Sum(x, axes, options) + (order > 0 ? 0 : kInfinity);
  return (order > 0 ? Max : Min)(Abs(x), axes, options);
}

// A divisor s that keeps Σ |x / s|ᵖ and its gradient in range. It is exactly
// 1 for ordinary values, and otherwise no further from 1 than it must be. As
// ‖x‖ = s ‖x / s‖ for every s, it needs no derivative.
Tensor SafeScale(const Tensor& x, const Dims& axes, double order) {
  const bool narrow = internal::IsSinglePrecision(x.dtype());
  const double largest = narrow ? std::numeric_limits<float>::max()
                                : std::numeric_limits<double>::max();
  const double exponent = (narrow ? 64 : 800) / std::max(std::abs(order), 2.0);
  const double bound = std::ldexp(1.0, static_cast<int>(exponent));
  const Tensor dominant =
      DominantMagnitude(StopGradient(x), axes, order, kKeepDims);
  return Where(dominant == 0, 1,
               Minimum(dominant, largest) / Clamp(dominant, 1 / bound, bound));
}

Tensor UnscaledNorm(const Tensor& x, const Dims& axes, double order,
                    ReduceOptions options) {
  return Pow(Sum(Pow(Abs(x), order), axes, options), 1 / order);
}

Tensor ScaledNorm(const Tensor& x, const Dims& axes, double order,
                  ReduceOptions options) {
  const Tensor scale = SafeScale(x, axes, order);
  const Tensor norm = UnscaledNorm(x / scale, axes, order, options);
  return norm * Reshape(scale, norm.shape());
}

}  // namespace

namespace internal {

constinit const OpDef kNorm = {.name = "Norm",
                               .infer = InferRowReduction,
                               .batch = BatchLeadingAxes,
                               .expand_complex = [](const OpCall& call) {
                                 const auto [re, im] = PartsOf(call.input(0));
                                 call.outputs[0] =
                                     Norm(Concat({re, im}, -1), {-1});
                               }};

void AddStatisticsOps(OpRegistry& ops) {
  ops.Add({&kNorm});
  ops.AddFunction("Variance", Variance, {{"axes", kAllAxes}});
  ops.AddFunction("StdDev", StdDev, {{"axes", kAllAxes}});
  ops.AddFunction("Norm", Norm, {{"axes", kAllAxes}});
  ops.AddFunction("SquaredNorm", SquaredNorm, {{"axes", kAllAxes}});
}

}  // namespace internal

Tensor internal::RoughMean(const Tensor& x, absl::Span<const int64_t> axes,
                           bool keep_dims) {
  return Composite(x, [&](const Tensor& x) {
    double count = 1;
    for (const int64_t axis : axes)
      count *= static_cast<double>(x.shape()[axis]);
    return Sum(StopGradient(x) * (1 / count), axes, {keep_dims});
  });
}

Tensor Variance(const Tensor& x, absl::Span<const int64_t> axes,
                VarianceOptions options) {
  if (const internal::Widening wide("Variance", x); wide)
    return wide.Round(Variance(wide(x), axes, options));
  return internal::Composite(x, [&](const Tensor& x) {
    const Dims sorted = CheckedAxes("Variance", x, axes);
    if (internal::IsComplex(x.dtype())) {
      const auto [re, im] = internal::PartsOf(x);
      return Variance(re, axes, options) + Variance(im, axes, options);
    }
    const Tensor centered = Centered(internal::Snapshot(x), sorted);
    const double divisor = DegreesOfFreedom(x, sorted, options.ddof);
    if (divisor == 0)
      return SquaredNorm(centered, sorted, {options.keep_dims}) / divisor;
    // Dividing first, since the squares may overflow when the result does not.
    return Sum(centered * (centered / divisor), sorted, {options.keep_dims});
  });
}

Tensor StdDev(const Tensor& x, absl::Span<const int64_t> axes,
              VarianceOptions options) {
  if (const internal::Widening wide("StdDev", x); wide)
    return wide.Round(StdDev(wide(x), axes, options));
  return internal::Composite(x, [&](const Tensor& x) {
    const Dims sorted = CheckedAxes("StdDev", x, axes);
    const Tensor centered = Centered(internal::Snapshot(x), sorted);
    const double divisor = std::sqrt(DegreesOfFreedom(x, sorted, options.ddof));
    if (divisor == 0)
      return EuclideanNorm(centered, sorted, options.keep_dims) / divisor;
    // Dividing first, since the norm may overflow when the result does not.
    return EuclideanNorm(centered / divisor, sorted, options.keep_dims);
  });
}

Tensor Norm(const Tensor& x, absl::Span<const int64_t> axes,
            NormOptions options) {
  if (const internal::Widening wide("Norm", x); wide)
    return wide.Round(Norm(wide(x), axes, options));
  return internal::Composite(x, [&](const Tensor& x) {
    const Dims sorted = CheckedAxes("Norm", x, axes);
    const double order = options.order;
    const ReduceOptions reduce = {options.keep_dims};
    if (std::isnan(order)) {
      internal::Fail("Norm", "the order must be a number or infinite, got NaN");
    }
    if (order == 2) return EuclideanNorm(x, sorted, options.keep_dims);
    if (internal::IsComplex(x.dtype())) return Norm(Abs(x), axes, options);
    if (order == 0) return Sum(Cast(x != 0, x.dtype()), sorted, reduce);
    if (order == 1) return Sum(Abs(x), sorted, reduce);
    if (std::isinf(order)) return DominantMagnitude(x, sorted, order, reduce);
    // Such a power is nearer to 1 than its base, and so is in range.
    if (std::abs(order) < 1) return UnscaledNorm(x, sorted, order, reduce);
    return ScaledNorm(internal::Snapshot(x), sorted, order, reduce);
  });
}

Tensor SquaredNorm(const Tensor& x, absl::Span<const int64_t> axes,
                   ReduceOptions options) {
  if (const internal::Widening wide("SquaredNorm", x); wide)
    return wide.Round(SquaredNorm(wide(x), axes, options));
  const Dims sorted = CheckedAxes("SquaredNorm", x, axes);
  if (!internal::IsComplex(x.dtype())) return Sum(Square(x), sorted, options);
  const auto [re, im] = internal::PartsOf(x);
  return Sum(Square(re) + Square(im), sorted, options);
}

}  // namespace tapeflow
