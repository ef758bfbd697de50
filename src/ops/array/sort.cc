// The one primitive gives indices. Values are then gathered by them, and so
// need no rule of their own.

#include "tapeflow/ops/sort.h"

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

TensorType InferArgSort(const OpCall& call, int /*output*/) {
  const Shape& shape = call.input(0).shape();
  const int64_t size = shape[NormalizeAxis(call.op.name, -1, shape)];
  const int64_t count = AttributesOf<ArgSortAttributes>(call).count;
  if (size != kUnknownDim && (count < 0 || count > size)) {
    Fail(call.op.name, "cannot take ", count, " from rows of shape ", shape);
  }
  Dims dims = DimsOf(shape);
  dims.back() = count;
  return {DType::kInt64, Shape(dims, call.op.name)};
}

Tensor RowsAlong(const char* op, const Tensor& x, int64_t axis) {
  return MoveAxis(x, NormalizeAxis(op, axis, x.shape()), -1);
}

Tensor OrderOfRows(const Tensor& rows, SortOptions options) {
  return Composite(rows, [&](const Tensor& rows) {
    return Apply(kArgSort, {&rows},
                 {.count = rows.shape()[-1], .descending = options.descending});
  });
}

Tensor TakeFromRows(const Tensor& rows, const Tensor& indices) {
  return BatchGather(rows, indices, rows.rank() - 1, rows.rank() - 1);
}

}  // namespace

constinit const Schema<ArgSortAttributes> kArgSort({.name = "ArgSort",
                                                    .infer = InferArgSort,
                                                    .batch = BatchLeadingAxes});

void AddSortOps(OpRegistry& ops) {
  ops.Add({&kArgSort});
  ops.AddFunction("Sort", Sort, {{"axis", -1}});
  ops.AddFunction("ArgSort", ArgSort, {{"axis", -1}});
  ops.AddFunction("TopK", TopK, {"k", {"axis", -1}});
}

}  // namespace internal

Tensor Sort(const Tensor& x, int64_t axis, SortOptions options) {
  const Tensor rows = internal::RowsAlong("Sort", x, axis);
  return MoveAxis(
      internal::TakeFromRows(rows, internal::OrderOfRows(rows, options)), -1,
      axis);
}

Tensor ArgSort(const Tensor& x, int64_t axis, SortOptions options) {
  const Tensor rows = internal::RowsAlong("ArgSort", x, axis);
  return MoveAxis(internal::OrderOfRows(rows, options), -1, axis);
}

TopKResult TopK(const Tensor& x, int64_t k, int64_t axis) {
  const Tensor rows = internal::RowsAlong("TopK", x, axis);
  const int64_t size = rows.shape().size_or_unknown(-1);
  if (k < 0 || (k > size && size != kUnknownDim)) {
    internal::Fail("TopK", "got k = ", k, " for axis ", axis, " of shape ",
                   x.shape(), "; it must be from 0 to ", size);
  }
  const Tensor indices =
      internal::Apply(internal::kArgSort, {&rows},
                      {.count = k, .descending = true, .nan_first = true});
  return {MoveAxis(internal::TakeFromRows(rows, indices), -1, axis),
          MoveAxis(indices, -1, axis)};
}

}  // namespace tapeflow
