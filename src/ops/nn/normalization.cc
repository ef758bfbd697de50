#include "tapeflow/ops/normalization.h"

#include <algorithm>
#include <cmath>

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/normalization.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementary.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"

namespace tapeflow {
namespace internal {
namespace {

void CheckFeatures(const char* op, const Tensor& x, double epsilon) {
  CheckFloating(op, x);
  if (x.rank() == 0) Fail(op, "needs a last axis of features, got ", x.type());
  if (!std::isfinite(epsilon) || epsilon < 0)
    Fail(op, "epsilon must be finite and 0 or more, got ", epsilon);
}

void CheckPerFeature(const char* op, const Tensor& x, const char* name,
                     const Tensor& vector) {
  if (vector.dtype() != x.dtype() || vector.rank() != 1 ||
      !MayEqual(vector.shape().size_or_unknown(0),
                x.shape().size_or_unknown(-1))) {
    Fail(op, "x is ", x.type(), ", so the ", name, " must be ",
         TensorType{x.dtype(), {x.shape().size_or_unknown(-1)}}, ", got ",
         vector.type());
  }
}

// The slope of Rsqrt is a cube, and would underflow for a large variance.
Tensor Standardize(const Tensor& centered, const Tensor& square,
                   const Tensor& scale, const Tensor& offset) {
  const Tensor factor =
      scale.defined() ? scale / Sqrt(square) : 1 / Sqrt(square);
  return offset.defined() ? centered * factor + offset : centered * factor;
}

// Values less their mean, times a power of two that keeps their squares, and
// the derivatives of those, in range. That is 1 for ordinary values. As the
// result of a normalisation does not depend on it, it needs no derivative.
struct Rescaled {
  Rescaled(const Tensor& centered, const Dims& axes, double epsilon,
           bool keep_dims)
      : factor(PowerOfTwo(centered, axes, epsilon, keep_dims)),
        values(centered * factor),
        variance(Mean(Square(values), axes, {keep_dims})),
        square(variance + epsilon * factor * factor) {}

  static Tensor PowerOfTwo(const Tensor& x, const Dims& axes, double epsilon,
                           bool keep_dims) {
    return Composite(x, [&](const Tensor& x) {
      if (x.size() == 0) return Sum(StopGradient(x), axes, {keep_dims}) + 1;
      const bool narrow = IsSinglePrecision(x.dtype());
      const int ordinary = narrow ? 16 : 128;
      const int most = narrow ? 120 : 1000;
      const Tensor largest = Max(Abs(StopGradient(x)), axes, {keep_dims});
      const Tensor exponent = Floor(Log2(Maximum(largest, std::sqrt(epsilon))));
      return Ldexp(1.0, Clamp(Clamp(exponent, -ordinary, ordinary) - exponent,
                              -most, most));
    });
  }

  Tensor factor;
  Tensor values;
  Tensor variance;  // Of `values`.
  Tensor square;    // With epsilon, at the same scale.
};

Dims AxesBeforeLast(const Tensor& x) { return AllAxes(x.rank() - 1); }

// Checks the first input, and the `vectors` inputs that follow it.
void CheckRows(const OpCall& call, int vectors) {
  const Tensor& x = call.input(0);
  CheckFeatures(call.op.name, x,
                AttributesOf<NormalizeAttributes>(call).epsilon);
  for (int i = 1; i <= vectors; ++i) {
    if (call.input(i).type() != TensorType{x.dtype(), {}})
      CheckPerFeature(call.op.name, x, i == 1 ? "scale" : "offset",
                      call.input(i));
  }
}

TensorType InferNormalization(const OpCall& call, int /*output*/) {
  CheckRows(call, 2);
  return call.input(0).type();
}

// An undefined scale or offset is left out.
Tensor NormalizeRows(const Tensor& x, const Tensor& scale, const Tensor& offset,
                     const NormalizeAttributes& attributes) {
  const auto or_else = [&](const Tensor& vector, int neutral) {
    return vector.defined() ? vector
                            : ScalarOf(kNormalizeRows.name, neutral, x.dtype());
  };
  const Tensor factors = or_else(scale, 1);
  const Tensor terms = or_else(offset, 0);
  return Apply(kNormalizeRows, {&x, &factors, &terms}, attributes);
}

void BatchRows(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  if (!batch.batched[1] && !batch.batched[2])
    return Apply(call.With(batch.values));
  const int64_t rank = call.input(0).rank();
  call.outputs[0] = NormalizeRows(*batch.values[0], {}, {},
                                  AttributesOf<NormalizeAttributes>(call)) *
                        batch.Aligned(1, rank) +
                    batch.Aligned(2, rank);
}

TensorType InferNormalizationGradient(const OpCall& call, int output) {
  CheckRows(call, 1);
  const Tensor& x = call.input(0);
  const Tensor& g = call.input(2);
  if (g.dtype() != x.dtype() || !MayEqual(g.shape(), x.shape()))
    Fail(call.op.name, "x is ", x.type(), ", but its gradient is ", g.type());
  return output == 0 ? x.type() : TensorType{x.dtype(), {x.shape()[-1]}};
}

UnitValues UnitRows(const OpCall& call) {
  return {call.input(0),
          {call.input(0).rank() - 1},
          AttributesOf<NormalizeAttributes>(call)};
}

void ExpandGradient(const OpCall& call) {
  const UnitValues rows = UnitRows(call);
  const Tensor& g = call.input(2);
  call.outputs[0] = rows.Gradient(ChainMul(g, call.input(1)));
  call.outputs[1] = Sum(ChainMul(g, rows.unit), AxesBeforeLast(g));
  call.outputs[2] = Sum(g, AxesBeforeLast(g));
}

}  // namespace

void CheckNormalization(const char* op, const Tensor& x, const Tensor& scale,
                        const Tensor& offset, NormalizationOptions options) {
  CheckFeatures(op, x, options.epsilon);
  if (scale.defined()) CheckPerFeature(op, x, "scale", scale);
  if (offset.defined()) CheckPerFeature(op, x, "offset", offset);
}

UnitValues::UnitValues(const Tensor& x, const Dims& over,
                       const NormalizeAttributes& attributes)
    : unit(x), axes(over), centers(attributes.centers) {
  if (centers) {
    // The second mean removes the rounding error of the first.
    unit = unit - RoughMean(unit, axes, /*keep_dims=*/true);
    unit = unit - Mean(unit, axes, {.keep_dims = true});
  }
  const Rescaled scaled(unit, axes, attributes.epsilon, /*keep_dims=*/true);
  const Tensor scaled_factor = Rsqrt(scaled.square);
  unit = scaled.values * scaled_factor;
  factor = scaled_factor * scaled.factor;
}

// dx = f (h - mean(h) - u mean(h u)).
Tensor UnitValues::Gradient(Tensor h) const {
  const Tensor along =
      ChainMul(unit, Mean(ChainMul(h, unit), axes, {.keep_dims = true}));
  if (centers) h = h - Mean(h, axes, {.keep_dims = true});
  return ChainMul(factor, h - along);
}

constinit const Schema<NormalizeAttributes> kNormalizeRows({
    .name = "NormalizeRows",
    .num_inputs = 3,
    .infer = InferNormalization,
    .batch = BatchRows,
});

constinit const Schema<NormalizeAttributes> kNormalizeRowsGradient({
    .name = "NormalizeRowsGradient",
    .num_inputs = 3,
    .num_outputs = 3,
    .infer = InferNormalizationGradient,
    .expand = ExpandGradient,
});

void AddNormalizationOps(OpRegistry& ops) {
  ops.Add({&kNormalizeRows, &kNormalizeRowsGradient});
  ops.AddFunction("LayerNorm", LayerNorm);
  ops.AddFunction("RmsNorm", RmsNorm);
  using WithMoments =
      Tensor (*)(const Tensor&, const Tensor&, const Tensor&, const Tensor&,
                 const Tensor&, NormalizationOptions);
  ops.AddFunction("BatchNorm", WithMoments{BatchNorm});
}

Tensor ComposeNormalizeRows(const OpCall& call) {
  return UnitRows(call).unit * call.input(1) + call.input(2);
}

}  // namespace internal

Tensor LayerNorm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                 NormalizationOptions options) {
  internal::CheckNormalization("LayerNorm", x, scale, offset, options);
  return internal::NormalizeRows(x, scale, offset,
                                 {.epsilon = options.epsilon, .centers = true});
}

Tensor RmsNorm(const Tensor& x, const Tensor& scale,
               NormalizationOptions options) {
  internal::CheckNormalization("RmsNorm", x, scale, {}, options);
  return internal::NormalizeRows(
      x, scale, {}, {.epsilon = options.epsilon, .centers = false});
}

BatchNormResult BatchNorm(const Tensor& x, const Tensor& scale,
                          const Tensor& offset, NormalizationOptions options) {
  internal::CheckNormalization("BatchNorm", x, scale, offset, options);
  if (const internal::Widening wide("BatchNorm", x); wide) {
    const auto [output, mean, variance] =
        BatchNorm(wide(x), wide(scale), wide(offset), options);
    return {wide.Round(output), wide.Round(mean), wide.Round(variance)};
  }
  if (x.rank() < 2) {
    internal::Fail("BatchNorm",
                   "needs an axis of examples before the features, got ",
                   x.type());
  }
  // Moments of NaN would spoil a running average for good.
  if (std::count(x.shape().begin(), x.shape().end() - 1, 0) > 0)
    internal::Fail("BatchNorm", "needs at least one example, got ", x.type());
  const Dims axes = internal::AxesBeforeLast(x);
  // Two means, as in UnitValues. The first is only a shift, and needs no
  // derivative.
  const Tensor value = internal::Snapshot(x);
  const Tensor shift = internal::RoughMean(value, axes, /*keep_dims=*/false);
  const Tensor shifted = value - shift;
  const Tensor rest = Mean(shifted, axes);
  const internal::Rescaled centered(shifted - rest, axes, options.epsilon,
                                    /*keep_dims=*/false);
  return {
      internal::Standardize(centered.values, centered.square, scale, offset),
      shift + rest, centered.variance / centered.factor / centered.factor};
}

Tensor BatchNorm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                 const Tensor& mean, const Tensor& variance,
                 NormalizationOptions options) {
  internal::CheckNormalization("BatchNorm", x, scale, offset, options);
  if (!mean.defined() || !variance.defined())
    internal::Fail("BatchNorm", "the mean and the variance cannot be left out");
  internal::CheckPerFeature("BatchNorm", x, "mean", mean);
  internal::CheckPerFeature("BatchNorm", x, "variance", variance);
  if (const internal::Widening wide("BatchNorm", x); wide)
    return wide.Round(BatchNorm(wide(x), wide(scale), wide(offset), wide(mean),
                                wide(variance), options));
  return internal::Standardize(x - mean, variance + options.epsilon, scale,
                               offset);
}

}  // namespace tapeflow
