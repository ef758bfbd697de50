// The index ops that are composed of Gather and its transpose. Their two
// primitives work on indices alone, and so need no derivative.

#include <string>

#include "src/core/ragged.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

constexpr const char* kNormalizeAttributes[] = {"size", "caller"};

// Indices as int64 from 0 to size - 1. A bad one is an error in the name of
// `caller`, even when a graph is replayed.
constinit const OpDef kNormalizeIndices = {
    .name = "NormalizeIndices",
    .attribute_names = kNormalizeAttributes,
    .infer =
        [](const OpCall& call, int) {
          const char* caller = call.attribute<std::string>(1).c_str();
          CheckIndices(caller, call.input(0));
          if (call.attribute<int64_t>(0) < kUnknownDim) {
            Fail(caller, "an axis cannot have size ",
                 call.attribute<int64_t>(0));
          }
          return TensorType{DType::kInt64, call.input(0).shape()};
        },
    .batch = BatchLeadingAxes,
};

constexpr const char* kSourcesAttributes[] = {"size"};

// For each row of indices and each place i of `size`: size + j if j is the last
// position in the row that names i, and i if none does.
constinit const OpDef kScatterSources = {
    .name = "ScatterSources",
    .attribute_names = kSourcesAttributes,
    .infer =
        [](const OpCall& call, int) {
          const Shape& shape = call.input(0).shape();
          CheckIndices(call.op.name, call.input(0));
          Dims dims = DimsOf(shape);
          dims[NormalizeAxis(call.op.name, -1, shape)] =
              call.attribute<int64_t>(0);
          return TensorType{DType::kInt64, Shape(dims, call.op.name)};
        },
    .batch = BatchLeadingAxes,
};

Tensor NormalizeIndices(const char* op, const Tensor& indices, int64_t size) {
  return Apply(kNormalizeIndices, {&indices}, {size, std::string(op)});
}

// A scatter's arguments, with the axes of the indices merged into one.
struct Writes {
  Writes(const char* op, const Tensor& x, const Tensor& given_indices,
         const Operand& given_updates, int64_t given_axis)
      : axis(NormalizeAxis(op, given_axis, x.shape())),
        size(x.shape()[axis]),
        indices(Reshape(NormalizeIndices(op, given_indices, size),
                        {given_indices.size()})),
        updates(given_updates.tensor() != nullptr
                    ? *given_updates.tensor()
                    : ScalarOf(op, given_updates.number(), x.dtype())) {
    CheckSameDType(op, x, updates);
    Dims dims = DimsOf(x.shape());
    dims.insert(dims.erase(dims.begin() + axis), given_indices.shape().begin(),
                given_indices.shape().end());
    const Shape picked(dims, op);
    if (BroadcastShapes(op, updates.shape(), picked) != picked) {
      Fail(op, "updates of shape ", updates.shape(), " must broadcast to ",
           picked, ", the shape that the indices pick");
    }
    dims = DimsOf(x.shape());
    dims[axis] = indices.size();
    updates = Reshape(BroadcastTo(updates, picked), dims);
  }

  int64_t axis;
  int64_t size;
  Tensor indices;
  Tensor updates;
};

bool AreRagged(const Tensor& x, const Tensor& indices, const Operand& updates) {
  return IsRagged(x, indices) ||
         (updates.tensor() != nullptr && IsRagged(*updates.tensor()));
}

template <class Write>
Tensor WriteByComponent(Write write, const Tensor& x, const Tensor& indices,
                        const Operand& updates, int64_t axis) {
  return updates.tensor() != nullptr
             ? ByComponent(write, x, indices, *updates.tensor(), axis)
             : ByComponent(write, x, indices, updates, axis);
}

}  // namespace

OpDefs ScatterOps() { return {&kNormalizeIndices, &kScatterSources}; }

}  // namespace internal

using internal::Fail;

Tensor Embedding(const Tensor& table, const Tensor& indices) {
  if (internal::IsRagged(table))
    return internal::ByComponent(Embedding, table, indices);
  if (table.rank() != 2) {
    Fail("Embedding",
         "the table must be a matrix with a row for each index, got ",
         table.type());
  }
  return Gather(table, internal::NormalizeIndices("Embedding", indices,
                                                  table.shape()[0]));
}

Tensor TakeAlongAxis(const Tensor& x, const Tensor& indices, int64_t axis) {
  if (internal::IsRagged(x, indices))
    return internal::ByComponent(TakeAlongAxis, x, indices, axis);
  constexpr const char* kName = "TakeAlongAxis";
  axis = internal::NormalizeAxis(kName, axis, x.shape());
  if (indices.rank() != x.rank()) {
    Fail(kName, "shape ", x.shape(), " needs indices of the same rank, got ",
         indices.type());
  }
  Dims lanes;
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (i == axis) continue;
    const int64_t mine = x.shape()[i];
    const int64_t theirs = indices.shape()[i];
    if (mine != theirs && mine != 1 && theirs != 1) {
      Fail(kName, "shape ", x.shape(), " and indices of shape ",
           indices.shape(), " must broadcast on every axis but ", axis);
    }
    lanes.push_back(mine == 1 ? theirs : mine);
  }
  const auto as_rows = [&](const Tensor& each) {
    Dims dims = lanes;
    dims.push_back(each.shape()[axis]);
    return BroadcastTo(MoveAxis(each, axis, -1), dims);
  };
  const Tensor places =
      as_rows(internal::NormalizeIndices(kName, indices, x.shape()[axis]));
  const int64_t last = x.rank() - 1;
  return MoveAxis(internal::BatchGather(as_rows(x), places, last, last), -1,
                  axis);
}

Tensor ScatterAdd(const Tensor& x, const Tensor& indices,
                  const Operand& updates, int64_t axis) {
  if (internal::AreRagged(x, indices, updates))
    return internal::WriteByComponent(ScatterAdd, x, indices, updates, axis);
  internal::CheckNumeric("ScatterAdd", x);
  const internal::Writes writes("ScatterAdd", x, indices, updates, axis);
  return x + internal::BatchScatterAdd(writes.updates, writes.indices,
                                       writes.axis, 0, writes.size);
}

Tensor Scatter(const Tensor& x, const Tensor& indices, const Operand& updates,
               int64_t axis) {
  if (internal::AreRagged(x, indices, updates))
    return internal::WriteByComponent(Scatter, x, indices, updates, axis);
  const internal::Writes writes("Scatter", x, indices, updates, axis);
  const Tensor sources = internal::Apply(internal::kScatterSources,
                                         {&writes.indices}, {writes.size});
  return Gather(Concat({x, writes.updates}, axis), sources, axis);
}

Tensor OneHot(const Tensor& indices, int64_t depth, DType dtype) {
  if (depth < 0) Fail("OneHot", "the depth must be 0 or more, got ", depth);
  internal::CheckIndices("OneHot", indices);
  const Tensor places = internal::CheckedLabels("OneHot", indices, depth);
  return Cast(ExpandDims(places, -1) == Arange(depth), dtype);
}

}  // namespace tapeflow
