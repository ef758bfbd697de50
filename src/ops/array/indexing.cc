// Gather and its transpose. With b = batch_axes <= axis, the shapes are
//   table     B... P... n    Q...    (B has b axes, and n is on `axis`)
//   indices   B...      I...
//   picked    B... P... I... Q...

#include "tapeflow/ops/indexing.h"

#include <algorithm>
#include <vector>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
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

// The batch axis joins B, unless the indices lack it and it can join P.
void BatchIndexed(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  auto axes = AttributesOf<GatherAttributes>(call);
  const bool joins_p = !batch.batched[1] && axes.batch_axes == 0;
  ++axes.axis;
  if (!joins_p) ++axes.batch_axes;
  // The attributes of both ops start with these.
  std::vector<Attribute> attributes(call.attributes.begin(),
                                    call.attributes.end());
  std::ranges::move(ToList(axes), attributes.begin());
  if (joins_p) return Apply({call.op, batch.values, attributes, call.outputs});
  batch.ApplyToLeading(attributes);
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
});

constinit const Schema<ScatterAddAttributes> kScatterAdd({
    .name = "ScatterAdd",
    .num_inputs = 2,
    .infer = InferScatterAdd,
    .batch = BatchIndexed,
    .linearity = Linearity::kLinear,
});

void AddIndexingOps(OpRegistry& ops) {
  ops.Add({&kGather, &kScatterAdd});
  ops.AddFunction("Gather", Gather, {{"axis", 0}});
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

Tensor Gather(const Tensor& x, const Tensor& indices, int64_t axis) {
  return internal::BatchGather(
      x, indices, internal::NormalizeAxis("Gather", axis, x.shape()), 0);
}

}  // namespace tapeflow
