#include "src/ops/math/narrow.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "src/core/narrow_float.h"
#include "src/core/placement.h"
#include "src/core/ragged.h"
#include "src/core/schema.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

// AddAt that widens only the rows that it names. The sum for a repeated index
// builds up at its last occurrence, which is the one that SetAt keeps.
Tensor AddToNarrowRows(const Tensor& table, const Tensor& given,
                       const Tensor& updates, GatherAttributes axes) {
  const int64_t size = table.shape()[axes.axis];
  const Tensor indices =
      Apply(kNormalizeIndices, {&given}, {size, "ScatterAdd"});
  const Tensor last = Apply(kLastOccurrence, {&indices}, {size});
  const Tensor rows = Widen(Apply(kGather, {&table, &indices}, axes));
  const Tensor terms = Widen(updates);
  const Tensor sums =
      UncheckedCast(Apply(kAddAt, {&rows, &last, &terms}, axes), table.dtype());
  return Apply(kSetAt, {&table, &indices, &sums}, axes);
}

// The result of a call of AddAt or ScatterAdd, if it names few of the table's
// rows, and otherwise undefined.
Tensor AddFewRows(const OpCall& call, const TensorType& table) {
  if (AnyRagged(call.inputs) ||
      std::ranges::any_of(call.inputs, HasUnknownSize, &Tensor::shape) ||
      HasUnknownSize(table.shape))
    return {};
  const bool has_table = &call.op == &kAddAt;
  const Tensor& updates = call.input(has_table ? 2 : 0);
  if (updates.size() == 0 || updates.size() > table.shape.num_elements() / 4)
    return {};
  const auto axes = AttributesOf<GatherAttributes>(call);
  if (has_table)
    return AddToNarrowRows(call.input(0), call.input(1), updates, axes);
  // AddAt takes one axis of indices.
  const absl::Span<const int64_t> given = call.input(1).shape();
  Dims indices = DimsOf(given.first(axes.batch_axes));
  indices.push_back(Shape(given.subspan(axes.batch_axes)).num_elements());
  Dims rows = DimsOf(table.shape);
  rows[axes.axis] = indices.back();
  return AddToNarrowRows(Filled(table, 0), Reshape(call.input(1), indices),
                         Reshape(updates, rows), axes);
}

}  // namespace

void ExpandNarrow(const OpCall& call) {
  // The shape rule sees the inputs as they are, and so refuses mixed dtypes.
  const auto types = InferTypes(call);
  if (call.op.num_variables > 0) return call.op.expand(call);
  if (&call.op == &kAddAt || &call.op == &kScatterAdd) {
    call.outputs[0] = AddFewRows(call, types[0]);
    if (call.outputs[0].defined()) return;
  }
  // A collective takes its inputs where they are.
  std::optional<WithoutDeviceScope> no_scope;
  if (call.op.crosses_devices) no_scope.emplace();
  TensorList wide(call.inputs.size());
  InputList inputs(call.inputs.begin(), call.inputs.end());
  uint32_t donated = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!IsNarrow(call.input(i).dtype())) continue;
    const bool repeats =
        i > 0 && &call.input(i).handle() == &call.input(i - 1).handle();
    wide[i] = repeats ? wide[i - 1] : Widen(call.input(i));
    inputs[i] = &wide[i];
    if (i < 32) donated |= 1U << i;
  }
  Apply(call.With(inputs, donated));
  for (size_t i = 0; i < types.size(); ++i) {
    if (IsNarrow(types[i].dtype))
      call.outputs[i] = UncheckedCast(call.outputs[i], types[i].dtype);
  }
}

Tensor Widen(const Tensor& x) {
  return IsNarrow(x.dtype()) ? UncheckedCast(x, DType::kFloat32) : x;
}

Tensor Widening::operator()(const Tensor& x) const {
  if (!x.defined() || !IsDifferentiable(x.dtype())) return x;
  CheckSameDType(function_, first_, x);
  return Widen(x);
}

Tensor Widening::OfOperand(const Operand& x) const {
  if (x.tensor() == nullptr)
    return ScalarOf(function_, x.number(), ComputedDTypeOf(first_.dtype()));
  CheckSameDType(function_, first_, *x.tensor());
  return Widen(*x.tensor());
}

Tensor Widening::OfComparand(const Operand& x) const {
  if (!*this || x.tensor() != nullptr || IsComplex(x.number().dtype))
    return OfOperand(x);
  const auto number = static_cast<float>(RoundedToOdd(x.number().real));
  const float nearest = first_.dtype() == DType::kFloat16
                            ? Widened(Narrowed<Float16Element>(number))
                            : Widened(Narrowed<BFloat16Element>(number));
  return nearest == 0 || std::isinf(nearest) ? OfOperand(x)
                                             : OfOperand(nearest);
}

Tensor Widening::Round(const Tensor& result) const {
  return *this && result.defined() && result.dtype() == DType::kFloat32
             ? UncheckedCast(result, first_.dtype())
             : result;
}

}  // namespace tapeflow::internal
