#include "tapeflow/ops/reduction.h"

#include <utility>

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

Shape ReducedShape(const OpCall& call) {
  const Shape& shape = call.input(0).shape();
  const auto [axes, keep_dims] = AttributesOf<ReduceAttributes>(call);
  if (axes.empty()) Fail(call.op.name, "needs an axis or more");
  Dims dims;
  const auto* next = axes.begin();
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (next == axes.end() || *next != axis) {
      dims.push_back(shape[axis]);
      continue;
    }
    ++next;
    if (keep_dims) dims.push_back(1);
  }
  if (next != axes.end()) {
    Fail(call.op.name, "axes ", Listed{axes},
         " must be increasing axes of shape ", shape);
  }
  return Shape(dims);
}

// Bool and narrow integers are accumulated in int64.
TensorType InferAccumulation(const OpCall& call, int /*output*/) {
  return {AccumulatedDType(call.input(0).dtype()), ReducedShape(call)};
}

TensorType InferExtremum(const OpCall& call, int /*output*/) {
  const Tensor& x = call.input(0);
  TensorType type = {x.dtype(), ReducedShape(call)};
  for (const int64_t axis : AttributesOf<ReduceAttributes>(call).axes) {
    if (x.shape()[axis] == 0) {
      Fail(call.op.name, "axis ", axis, " of shape ", x.shape(),
           " is empty, and so has no extreme entry");
    }
  }
  return type;
}

TensorType InferPosition(const OpCall& call, int output) {
  if (AttributesOf<ReduceAttributes>(call).axes.size() != 1)
    Fail(call.op.name, "needs one axis");
  return {DType::kInt64, InferExtremum(call, output).shape};
}

constexpr Schema<ReduceAttributes> Reduction(
    const char* name, decltype(OpDef::infer) infer,
    Linearity linearity = Linearity::kNone,
    decltype(OpDef::expand_complex) expand_complex = nullptr) {
  return Schema<ReduceAttributes>({.name = name,
                                   .infer = infer,
                                   .batch = BatchAlongAxes,
                                   .linearity = linearity,
                                   .reduction = true,
                                   .may_fail = linearity != Linearity::kLinear,
                                   .expand_complex = expand_complex});
}

Tensor Reduce(const Schema<ReduceAttributes>& op, const Tensor& x,
              absl::Span<const int64_t> axes, ReduceOptions options) {
  const Dims sorted = NormalizeAxes(op.name, axes, x.shape());
  if (sorted.empty()) return Snapshot(x);
  return Apply(op, {&x}, {sorted, options.keep_dims});
}

// Over no axes the op does not run, and so does not widen.
Tensor Accumulate(const Schema<ReduceAttributes>& op, const Tensor& x,
                  absl::Span<const int64_t> axes, ReduceOptions options) {
  Tensor result = Reduce(op, x, axes, options);
  return AccumulatedDType(result.dtype()) != result.dtype()
             ? WidenIntegers(result)
             : std::move(result);
}

// Max or Min of truth values, which unlike numbers have an identity.
Tensor ReduceTruth(const char* name, const Schema<ReduceAttributes>& op,
                   bool identity, const Tensor& x,
                   absl::Span<const int64_t> axes, ReduceOptions options) {
  return Composite(x, [&](const Tensor& x) {
    const Dims sorted = NormalizeAxes(name, axes, x.shape());
    const Tensor truth = Cast(x, DType::kBool);
    if (x.size() != 0) return Reduce(op, truth, sorted, options);
    return Filled({DType::kBool, Sum(truth, sorted, options).shape()},
                  identity ? 1 : 0);
  });
}

Tensor ShareByMask(const Tensor& g, const Tensor& x, const Tensor& y,
                   absl::Span<const int64_t> axes) {
  const Tensor attains = x == y || IsNan(x);
  const Tensor ties = Sum(Cast(attains, x.dtype()), axes, {.keep_dims = true});
  return Where(attains, g / ties, 0);
}

// Multiplies the two halves of each row, until one element is left.
void ExpandComplexProd(const OpCall& call) {
  const TensorType type = InferAccumulation(call, 0);
  Tensor rows =
      MergeAxes(call.input(0), AttributesOf<ReduceAttributes>(call).axes);
  for (int64_t n = rows.shape()[-1]; n > 1; n -= n / 2) {
    const Tensor pairs =
        Slice(rows, -1, 0, n / 2) * Slice(rows, -1, n - n / 2, n);
    rows = n % 2 == 0 ? pairs
                      : Concat({pairs, Slice(rows, -1, n / 2, n / 2 + 1)}, -1);
  }
  call.outputs[0] =
      rows.shape()[-1] == 0 ? Filled(type, 1) : Reshape(rows, type.shape);
}

void ExpandShares(const OpCall& call) {
  const Tensor shares = ShareByMask(call.input(0), call.input(1), call.input(2),
                                    AttributesOf<TieAttributes>(call).axes);
  call.outputs[0] = call.inputs.size() > 3 ? call.input(3) + shares : shares;
}

}  // namespace

constinit const Schema<ReduceAttributes> kSum =
    Reduction("Sum", InferAccumulation, Linearity::kLinear);
constinit const Schema<ReduceAttributes> kProd =
    Reduction("Prod", InferAccumulation, Linearity::kNone, ExpandComplexProd);
constinit const Schema<ReduceAttributes> kMax = Reduction("Max", InferExtremum);
constinit const Schema<ReduceAttributes> kMin = Reduction("Min", InferExtremum);
constinit const Schema<ReduceAttributes> kArgMax =
    Reduction("ArgMax", InferPosition);
constinit const Schema<ReduceAttributes> kArgMin =
    Reduction("ArgMin", InferPosition);

constinit const Schema<TieAttributes> kShareAmongTies({
    .name = "ShareAmongTies",
    .num_inputs = kVariadic,
    .infer = [](const OpCall& call, int) { return call.input(1).type(); },
    .expand = ExpandShares,
});

void AddReductionOps(OpRegistry& ops) {
  ops.Add({&kSum, &kProd, &kMax, &kMin, &kArgMax, &kArgMin, &kShareAmongTies});
  ops.AddFunction("Sum", Sum, {{"axes", kAllAxes}});
  ops.AddFunction("Prod", Prod, {{"axes", kAllAxes}});
  ops.AddFunction("Mean", Mean, {{"axes", kAllAxes}});
  ops.AddFunction("Max", Max, {{"axes", kAllAxes}});
  ops.AddFunction("Min", Min, {{"axes", kAllAxes}});
  ops.AddFunction("Any", Any, {{"axes", kAllAxes}});
  ops.AddFunction("All", All, {{"axes", kAllAxes}});
  ops.AddFunction("ArgMax", ArgMax, {{"axis", -1}});
  ops.AddFunction("ArgMin", ArgMin, {{"axis", -1}});
}

Tensor WidenIntegers(const Tensor& x) {
  return Cast(x, AccumulatedDType(x.dtype()));
}

Dims KeptDims(const Shape& shape, absl::Span<const int64_t> axes) {
  Dims dims = DimsOf(shape);
  for (const int64_t axis : axes) dims[axis] = 1;
  return dims;
}

Tensor SumTo(Tensor x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int64_t added = x.rank() - std::ssize(shape);
  Dims axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || shape[axis - added] != x.shape().size_or_unknown(axis))
      axes.push_back(axis);
  }
  Tensor sum = Sum(x, axes, {.keep_dims = std::ssize(axes) != added});
  return sum.shape() == shape ? std::move(sum) : Reshape(sum, shape);
}

Tensor ShareAmongTies(const Tensor& g, const Tensor& x, const Tensor& y,
                      absl::Span<const int64_t> axes, bool is_max) {
  if (axes.empty() || axes.front() + std::ssize(axes) != x.rank())
    return ShareByMask(g, x, y, axes);
  // The result is piecewise constant in these two. Saying so keeps an outer
  // derivative from expanding the op for their sake.
  const Tensor entries = StopGradient(x);
  const Tensor extremum = StopGradient(y);
  return Apply(kShareAmongTies, {&g, &entries, &extremum}, {axes, is_max});
}

}  // namespace internal

using internal::Reduce;

Tensor Sum(const Tensor& x, absl::Span<const int64_t> axes,
           ReduceOptions options) {
  return internal::Accumulate(internal::kSum, x, axes, options);
}

Tensor Prod(const Tensor& x, absl::Span<const int64_t> axes,
            ReduceOptions options) {
  return internal::Accumulate(internal::kProd, x, axes, options);
}

Tensor Mean(const Tensor& x, absl::Span<const int64_t> axes,
            ReduceOptions options) {
  if (const internal::Widening wide("Mean", x); wide)
    return wide.Round(Mean(wide(x), axes, options));
  return internal::Composite(x, [&](const Tensor& x) {
    internal::CheckFloatingOrComplex("Mean", x);
    int64_t count = 1;
    for (const int64_t axis : internal::NormalizeAxes("Mean", axes, x.shape()))
      count *= x.shape()[axis];
    return Sum(x, axes, options) / count;
  });
}

Tensor Max(const Tensor& x, absl::Span<const int64_t> axes,
           ReduceOptions options) {
  return Reduce(internal::kMax, x, axes, options);
}

Tensor Min(const Tensor& x, absl::Span<const int64_t> axes,
           ReduceOptions options) {
  return Reduce(internal::kMin, x, axes, options);
}

Tensor Any(const Tensor& x, absl::Span<const int64_t> axes,
           ReduceOptions options) {
  return internal::ReduceTruth("Any", internal::kMax, false, x, axes, options);
}

Tensor All(const Tensor& x, absl::Span<const int64_t> axes,
           ReduceOptions options) {
  return internal::ReduceTruth("All", internal::kMin, true, x, axes, options);
}

Tensor ArgMax(const Tensor& x, int64_t axis, ReduceOptions options) {
  return Reduce(internal::kArgMax, x,
                {internal::NormalizeAxis("ArgMax", axis, x.shape())}, options);
}

Tensor ArgMin(const Tensor& x, int64_t axis, ReduceOptions options) {
  return Reduce(internal::kArgMin, x,
                {internal::NormalizeAxis("ArgMin", axis, x.shape())}, options);
}

}  // namespace tapeflow
