#include "src/ops/array/scatter.h"

#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/schema.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

// A smaller table is copied in the time that it takes to defer a write.
constexpr int64_t kMinDeferredBytes = 8 << 10;

int64_t TableBytes(const TensorType& table) {
  return table.shape.num_elements() * SizeOf(table.dtype);
}

SparseRows SparseRowsOf(const Tensor& x) {
  return x.handle().kind() == HandleKind::kView
             ? As<HostHandle>(x).sparse_rows()
             : SparseRows();
}

}  // namespace

ScatterArguments::ScatterArguments(const char* op, const Tensor& x,
                                   const Tensor& given_indices,
                                   const Tensor& given_updates,
                                   int64_t given_axis)
    : axis(NormalizeAxis(op, given_axis, x.shape())),
      indices(Reshape(given_indices, {given_indices.size()})) {
  CheckIndices(op, given_indices);
  CheckSameDType(op, x, given_updates);
  Dims dims = DimsOf(x.shape());
  dims.insert(dims.erase(dims.begin() + axis), given_indices.shape().begin(),
              given_indices.shape().end());
  const Shape picked(dims, op);
  if (BroadcastShapes(op, given_updates.shape(), picked) != picked) {
    Fail(op, "updates of shape ", given_updates.shape(), " must broadcast to ",
         picked, ", the shape that the indices pick");
  }
  dims = DimsOf(x.shape());
  dims[axis] = indices.size();
  updates = Reshape(BroadcastTo(given_updates, picked), dims);
}

bool DefersWrites(const TensorType& table, const Shape& updates) {
  return TableBytes(table) >= kMinDeferredBytes &&
         updates.num_elements() <= table.shape.num_elements() / 2;
}

bool StaysSparse(const TensorType& table, int64_t count) {
  // Finding a row's duplicates takes about as long as a pass over this much.
  constexpr int64_t kBytesPerIndex = 64;
  const int64_t bytes = TableBytes(table);
  return bytes >= kMinDeferredBytes &&
         count <= bytes / 4 / (bytes / table.shape[0] + kBytesPerIndex);
}

SparseRows JoinRows(const SparseRows& a, const SparseRows& b) {
  return {Concat({a.indices, b.indices}), Concat({a.values, b.values})};
}

Tensor AddIfSparse(const Tensor& a, const Tensor& b) {
  const SparseRows of_a = SparseRowsOf(a);
  const SparseRows of_b = SparseRowsOf(b);
  if ((!of_a.defined() && !of_b.defined()) || a.type() != b.type()) return {};
  if (of_a.defined() && of_b.defined()) {
    const SparseRows both = JoinRows(of_a, of_b);
    return BatchScatterAdd(both.values, both.indices, 0, 0, a.shape()[0]);
  }
  const SparseRows& rows = of_a.defined() ? of_a : of_b;
  return Apply(kAddAt, {of_a.defined() ? &b : &a, &rows.indices, &rows.values},
               {.axis = 0});
}

std::string WindowRequirement(const WindowIndicesAttributes& window) {
  return Text("a start from which a window of ", window.count,
              " fits in an axis of size ", window.size);
}

}  // namespace tapeflow::internal
