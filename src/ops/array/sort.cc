// The ops give indices. Values are then gathered by them, and so need no rule
// of their own.

#include "tapeflow/ops/sort.h"

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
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

TensorType InferSearchSorted(const OpCall& call, int /*output*/) {
  const Tensor& sorted = call.input(0);
  const Tensor& values = call.input(1);
  CheckSameDType(call.op.name, sorted, values);
  if (sorted.rank() == 1) return {DType::kInt64, values.shape()};
  if (sorted.rank() == 0 || values.rank() == 0) {
    Fail(call.op.name,
         "needs a sorted vector, or shapes [..., n] and [..., m], got ",
         sorted.shape(), " and ", values.shape());
  }
  const auto leading = [](const Tensor& x) {
    return Shape({x.shape().data(), x.shape().size() - 1});
  };
  Dims dims =
      DimsOf(BroadcastShapes(call.op.name, leading(sorted), leading(values)));
  dims.push_back(values.shape()[-1]);
  return {DType::kInt64, Shape(dims, call.op.name)};
}

void BatchSearchSorted(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  if (call.input(0).rank() > 1) return BatchElementwise(batch);
  if (!batch.batched[0]) return Apply(call.With(batch.values));
  // Each example has a vector of its own, and its values become one row.
  const Tensor& example = call.input(1);
  const Tensor rows = Reshape(batch.Leading(1), {batch.size, example.size()});
  Apply(call.With({batch.values[0], &rows}));
  call.outputs[0] =
      Reshape(call.outputs[0], Prepend(batch.size, example.shape()));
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

constinit const Schema<SearchOptions> kSearchSorted({
    .name = "SearchSorted",
    .num_inputs = 2,
    .infer = InferSearchSorted,
    .batch = BatchSearchSorted,
});

void AddSortOps(OpRegistry& ops) {
  ops.Add({&kArgSort, &kSearchSorted});
  ops.AddFunction("SearchSorted", SearchSorted);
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

Tensor SearchSorted(const Tensor& sorted, const Operand& values,
                    SearchOptions options) {
  if (const internal::Widening wide("SearchSorted", sorted); wide)
    return SearchSorted(wide(sorted), wide.OfComparand(values), options);
  const Tensor sought =
      internal::TensorOf("SearchSorted", values, sorted.dtype());
  return Apply(internal::kSearchSorted, {&sorted, &sought}, options);
}

}  // namespace tapeflow
