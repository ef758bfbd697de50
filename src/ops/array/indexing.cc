// Gather, its transpose, and the functions that are composed of them. With
// b = batch_axes <= axis, the shapes are
//   table     B... P... n    Q...    (B has b axes, and n is on `axis`)
//   indices   B...      I...
//   picked    B... P... I... Q...

#include "tapeflow/ops/indexing.h"

#include <algorithm>
#include <string>
#include <vector>

#include "src/ops/array/scatter.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

// The sizes I, after checking that B agrees.
absl::Span<const int64_t> IndexDims(const OpCall& call) {
  const absl::Span<const int64_t> data = call.input(0).shape();
  const absl::Span<const int64_t> indices = call.input(1).shape();
  const auto [axis, batch_axes] = AttributesOf<GatherAttributes>(call);
  CheckIndices(call.op.name, call.input(1));
  if (batch_axes < 0 || batch_axes > axis || axis > std::ssize(data) ||
      batch_axes > std::ssize(indices) ||
      !MayEqual(data.first(batch_axes), indices.first(batch_axes))) {
    Fail(call.op.name, "shape ", Listed{data}, " and indices of shape ",
         Listed{indices}, " do not share ", batch_axes, " axes before axis ",
         axis);
  }
  return indices.subspan(batch_axes);
}

TensorType InferGather(const OpCall& call, int /*output*/) {
  const int64_t axis =
      CheckedAxis(call, AttributesOf<GatherAttributes>(call).axis);
  const absl::Span<const int64_t> index_dims = IndexDims(call);
  Dims dims = DimsOf(call.input(0).shape());
  dims.insert(dims.erase(dims.begin() + axis), index_dims.begin(),
              index_dims.end());
  return {call.input(0).dtype(), Shape(dims, call.op.name)};
}

TensorType InferScatterAdd(const OpCall& call, int /*output*/) {
  const absl::Span<const int64_t> index_dims = IndexDims(call);
  const Tensor& updates = call.input(0);
  const auto scatter = AttributesOf<ScatterAddAttributes>(call);
  const int64_t axis = scatter.axes.axis;
  Dims dims = DimsOf(updates.shape());
  if (updates.dtype() == DType::kBool ||
      !MayEqual(absl::MakeConstSpan(dims).subspan(axis, index_dims.size()),
                index_dims)) {
    Fail(call.op.name, "needs numbers with the sizes ", Listed{index_dims},
         " from axis ", axis, " on, got ", updates.type());
  }
  dims.insert(
      dims.erase(dims.begin() + axis, dims.begin() + axis + index_dims.size()),
      scatter.size);
  return {updates.dtype(), Shape(dims, call.op.name)};
}

// Of AddAt and SetAt.
TensorType InferWriteAt(const OpCall& call, int /*output*/) {
  const Tensor& x = call.input(0);
  const Tensor& updates = call.input(2);
  const TensorType picked = InferGather(call, 0);
  if (&call.op == &kAddAt) CheckNumeric(call.op.name, x);
  CheckSameDType(call.op.name, x, updates);
  if (picked.shape.size() != x.shape().size() ||
      !MayEqual(updates.shape(), picked.shape)) {
    Fail(call.op.name, "needs one axis of indices and an update for each, got ",
         x.type(), ", indices of shape ", call.input(1).shape(),
         " and updates of shape ", updates.shape());
  }
  return x.type();
}

TensorType InferWindowIndices(const OpCall& call, int /*output*/) {
  const auto [count, size, caller] =
      AttributesOf<WindowIndicesAttributes>(call);
  const Tensor& start = call.input(0);
  if (start.rank() != 0 ||
      (start.dtype() != DType::kInt32 && start.dtype() != DType::kInt64))
    Fail(caller, "the start must be int32[] or int64[], got ", start.type());
  if (count < kUnknownDim || (size != kUnknownDim && count > size))
    Fail(caller, "a window of ", count, " does not fit an axis of size ", size);
  return {DType::kInt64, Shape(Dims{count}, caller)};
}

void ExpandWindowIndices(const OpCall& call) {
  const TensorType type = InferWindowIndices(call, 0);
  const auto window = AttributesOf<WindowIndicesAttributes>(call);
  const Tensor start = WidenIntegers(call.input(0));
  // Only InferTypes leaves a size unknown, and that runs nothing.
  if (window.count == kUnknownDim || window.size == kUnknownDim) {
    call.outputs[0] = BroadcastTo(start, type.shape);
    return;
  }
  const auto first_of = [&](const Tensor& x) {
    return Where(x < 0, x + window.size, x);
  };
  const Tensor first = first_of(start);
  const Tensor fits = first >= 0 && first <= window.size - window.count;
  const std::string requirement = WindowRequirement(window);
  call.outputs[0] = first_of(Apply(kRequire, {&start, &fits},
                                   {.caller = window.caller,
                                    .requirement = requirement.c_str(),
                                    .of_indices = true})) +
                    Arange(window.count);
}

TensorType InferLastOccurrence(const OpCall& call, int /*output*/) {
  kScatterSources.infer(call, 0);
  return {DType::kInt64, call.input(0).shape()};
}

void ExpandLastOccurrence(const OpCall& call) {
  const Tensor& indices = call.input(0);
  const int64_t size = AttributesOf<ScatterSourcesAttributes>(call).size;
  const Tensor sources = Apply(kScatterSources, {&indices}, {size});
  const int64_t axis = indices.rank() - 1;
  call.outputs[0] = BatchGather(sources, indices, axis, axis) - size;
}

// The batch axis joins B, unless the indices lack it and it can join P.
void BatchIndexed(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  auto axes = AttributesOf<GatherAttributes>(call);
  const bool joins_p = !batch.batched[1] && axes.batch_axes == 0;
  ++axes.axis;
  if (!joins_p) ++axes.batch_axes;
  // The attributes of all these ops start with these.
  std::vector<Attribute> attributes(call.attributes.begin(),
                                    call.attributes.end());
  std::ranges::move(ToList(axes), attributes.begin());
  if (!joins_p) return batch.ApplyToLeading(attributes);
  TensorList inputs;
  for (size_t i = 0; i < batch.values.size(); ++i)
    inputs.push_back(i == 1 ? *batch.values[i] : batch.Leading(i));
  Apply({call.op, Borrow(inputs), attributes, call.outputs});
}

Tensor NormalizeIndices(const char* op, const Tensor& indices, int64_t size) {
  return Apply(kNormalizeIndices, {&indices}, {size, op});
}

// Applies AddAt or SetAt to a scatter's arguments.
Tensor Write(const char* op, const Schema<GatherAttributes>& write,
             const Tensor& x, const Tensor& indices, const Operand& updates,
             int64_t axis) {
  const Tensor values = TensorOf(op, updates, x.dtype());
  return Composite(Inputs({&x, &indices, &values}), [&](Inputs own) {
    const ScatterArguments writes(op, *own[0], *own[1], *own[2], axis);
    return Apply(write, {own[0], &writes.indices, &writes.updates},
                 {writes.axis});
  });
}

constexpr OpDef WriteAtOp(const char* name, bool adds) {
  return {.name = name,
          .num_inputs = 3,
          .infer = InferWriteAt,
          .batch = BatchIndexed,
          .linearity = Linearity::kLinear,
          .takes_narrow = !adds};
}

}  // namespace

constinit const Schema<GatherAttributes> kGather({
    .name = "Gather",
    .num_inputs = 2,
    .infer = InferGather,
    .batch =
        [](const BatchedCall& batch) {
          const OpCall& call = batch.call;
          const auto axes = AttributesOf<GatherAttributes>(call);
          if (batch.batched[0] || axes.batch_axes != 0)
            return BatchIndexed(batch);
          // One table serves every example: the batch axis joins I.
          Apply(call.With(batch.values));
          call.outputs[0] = MoveAxis(call.outputs[0], axes.axis, 0);
        },
    .linearity = Linearity::kLinear,
    .takes_narrow = true,
});

constinit const Schema<ScatterAddAttributes> kScatterAdd({
    .name = "ScatterAdd",
    .num_inputs = 2,
    .infer = InferScatterAdd,
    .batch = BatchIndexed,
    .linearity = Linearity::kLinear,
});

constinit const Schema<GatherAttributes> kAddAt(WriteAtOp("AddAt", true));
constinit const Schema<GatherAttributes> kSetAt(WriteAtOp("SetAt", false));

// The rest work on indices alone, and so need no derivative.
constinit const Schema<WindowIndicesAttributes> kWindowIndices({
    .name = "WindowIndices",
    .infer = InferWindowIndices,
    .expand = ExpandWindowIndices,
});

constinit const Schema<NormalizeIndicesAttributes> kNormalizeIndices({
    .name = "NormalizeIndices",
    .infer =
        [](const OpCall& call, int) {
          const auto [size, caller] =
              AttributesOf<NormalizeIndicesAttributes>(call);
          CheckIndices(caller, call.input(0));
          if (size < kUnknownDim)
            Fail(caller, "an axis cannot have size ", size);
          return TensorType{DType::kInt64, call.input(0).shape()};
        },
    .batch = BatchLeadingAxes,
});

constinit const Schema<ScatterSourcesAttributes> kScatterSources({
    .name = "ScatterSources",
    .infer =
        [](const OpCall& call, int) {
          const Shape& shape = call.input(0).shape();
          CheckIndices(call.op.name, call.input(0));
          Dims dims = DimsOf(shape);
          dims[NormalizeAxis(call.op.name, -1, shape)] =
              AttributesOf<ScatterSourcesAttributes>(call).size;
          return TensorType{DType::kInt64, Shape(dims, call.op.name)};
        },
    .batch = BatchLeadingAxes,
});

constinit const Schema<ScatterSourcesAttributes> kLastOccurrence({
    .name = "LastOccurrence",
    .infer = InferLastOccurrence,
    .expand = ExpandLastOccurrence,
});

void AddIndexingOps(OpRegistry& ops) {
  ops.Add({&kGather, &kScatterAdd, &kAddAt, &kSetAt, &kWindowIndices,
           &kNormalizeIndices, &kScatterSources, &kLastOccurrence});
  ops.AddFunction("Gather", Gather, {{"axis", 0}});
  ops.AddFunction("Embedding", Embedding);
  ops.AddFunction("TakeAlongAxis", TakeAlongAxis, {"axis"});
  ops.AddFunction("Scatter", Scatter, {{"axis", 0}});
  ops.AddFunction("ScatterAdd", ScatterAdd, {{"axis", 0}});
  ops.AddFunction("DynamicSlice", DynamicSlice, {"size", {"axis", 0}});
  ops.AddFunction("DynamicUpdateSlice", DynamicUpdateSlice, {{"axis", 0}});
  ops.AddFunction("OneHot", OneHot, {"depth", {"dtype", DType::kFloat32}});
}

Tensor BatchGather(const Tensor& x, const Tensor& indices, int64_t axis,
                   int64_t batch_axes) {
  return Apply(kGather, {&x, &indices}, {axis, batch_axes});
}

Tensor BatchScatterAdd(const Tensor& updates, const Tensor& indices,
                       int64_t axis, int64_t batch_axes, int64_t size) {
  return Apply(kScatterAdd, {&updates, &indices}, {{axis, batch_axes}, size});
}

}  // namespace internal

using internal::Fail;

Tensor Gather(const Tensor& x, const Tensor& indices, int64_t axis) {
  return internal::BatchGather(
      x, indices, internal::NormalizeAxis("Gather", axis, x.shape()), 0);
}

Tensor Embedding(const Tensor& table, const Tensor& indices) {
  return internal::Composite(
      table, indices, [&](const Tensor& table, const Tensor& indices) {
        if (table.rank() != 2) {
          Fail("Embedding",
               "the table must be a matrix with a row for each index, got ",
               table.type());
        }
        return Gather(table, internal::NormalizeIndices("Embedding", indices,
                                                        table.shape()[0]));
      });
}

Tensor TakeAlongAxis(const Tensor& x, const Tensor& indices, int64_t axis) {
  constexpr const char* kName = "TakeAlongAxis";
  axis = internal::NormalizeAxis(kName, axis, x.shape());
  return internal::Composite(
      x, indices, [&](const Tensor& x, const Tensor& indices) {
        if (indices.rank() != x.rank()) {
          Fail(kName, "shape ", x.shape(),
               " needs indices of the same rank, got ", indices.type());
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
        const Tensor places = as_rows(
            internal::NormalizeIndices(kName, indices, x.shape()[axis]));
        const int64_t last = x.rank() - 1;
        return MoveAxis(internal::BatchGather(as_rows(x), places, last, last),
                        -1, axis);
      });
}

Tensor ScatterAdd(const Tensor& x, const Tensor& indices,
                  const Operand& updates, int64_t axis) {
  internal::CheckNumeric("ScatterAdd", x);
  return internal::Write("ScatterAdd", internal::kAddAt, x, indices, updates,
                         axis);
}

Tensor Scatter(const Tensor& x, const Tensor& indices, const Operand& updates,
               int64_t axis) {
  return internal::Write("Scatter", internal::kSetAt, x, indices, updates,
                         axis);
}

Tensor DynamicSlice(const Tensor& x, const Tensor& start, int64_t size,
                    int64_t axis) {
  constexpr const char* kName = "DynamicSlice";
  axis = internal::NormalizeAxis(kName, axis, x.shape());
  if (size < 0) Fail(kName, "the size must be 0 or more, got ", size);
  return internal::Composite(
      x, start, [&](const Tensor& x, const Tensor& start) {
        return Gather(x,
                      Apply(internal::kWindowIndices, {&start},
                            {size, x.shape()[axis], kName}),
                      axis);
      });
}

Tensor DynamicUpdateSlice(const Tensor& x, const Tensor& update,
                          const Tensor& start, int64_t axis) {
  constexpr const char* kName = "DynamicUpdateSlice";
  axis = internal::NormalizeAxis(kName, axis, x.shape());
  internal::CheckSameDType(kName, x, update);
  using internal::Inputs;
  return internal::Composite(Inputs({&x, &update, &start}), [&](Inputs own) {
    const Shape& whole = own[0]->shape();
    const Shape& part = own[1]->shape();
    Dims dims = internal::DimsOf(whole);
    if (part.size() == whole.size()) dims[axis] = part[axis];
    if (!internal::MayEqual(part, dims)) {
      Fail(kName, "an update of shape ", part, " must match shape ", whole,
           " on every axis but ", axis);
    }
    const Tensor indices = Apply(internal::kWindowIndices, {own[2]},
                                 {part[axis], whole[axis], kName});
    return Apply(internal::kSetAt, {own[0], &indices, own[1]}, {axis});
  });
}

Tensor OneHot(const Tensor& indices, int64_t depth, DType dtype) {
  if (depth < 0) Fail("OneHot", "the depth must be 0 or more, got ", depth);
  internal::CheckIndices("OneHot", indices);
  const Tensor places = internal::CheckedLabels("OneHot", indices, depth);
  return Cast(ExpandDims(places, -1) == Arange(depth), dtype);
}

}  // namespace tapeflow
