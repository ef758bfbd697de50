// Gather and its transpose. With b = batch_axes <= axis, the shapes are
//   table     B... P... n    Q...    (B has b axes, and n is on `axis`)
//   indices   B...      I...
//   picked    B... P... I... Q...

#include "tapeflow/ops/indexing.h"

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
  const int64_t axis = call.attribute<int64_t>(0);
  const int64_t batch_axes = call.attribute<int64_t>(1);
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
  const int64_t axis = CheckedAxis(call);
  const absl::Span<const int64_t> index_dims = IndexDims(call);
  Dims dims = DimsOf(call.input(0).shape());
  dims.insert(dims.erase(dims.begin() + axis), index_dims.begin(),
              index_dims.end());
  return {call.input(0).dtype(), Shape(dims, call.op.name)};
}

TensorType InferScatterAdd(const OpCall& call, int /*output*/) {
  const absl::Span<const int64_t> index_dims = IndexDims(call);
  const Tensor& updates = call.input(0);
  const int64_t axis = call.attribute<int64_t>(0);
  Dims dims = DimsOf(updates.shape());
  if (updates.dtype() == DType::kBool ||
      !MayEqual(absl::MakeConstSpan(dims).subspan(axis, index_dims.size()),
                index_dims)) {
    Fail(call.op.name, "needs numbers with the sizes ", Listed{index_dims},
         " from axis ", axis, " on, got ", updates.type());
  }
  dims.insert(
      dims.erase(dims.begin() + axis, dims.begin() + axis + index_dims.size()),
      call.attribute<int64_t>(2));
  return {updates.dtype(), Shape(dims, call.op.name)};
}

// The batch axis joins B, unless the indices lack it and it can join P.
void BatchIndexed(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  absl::InlinedVector<Attribute, 3> attributes(call.attributes.begin(),
                                               call.attributes.end());
  ++std::get<int64_t>(attributes[0]);
  auto& batch_axes = std::get<int64_t>(attributes[1]);
  if (!batch.batched[1] && batch_axes == 0) {
    return Apply({call.op, batch.values, attributes, call.outputs});
  }
  ++batch_axes;
  batch.ApplyToLeading(attributes);
}

constexpr const char* kGatherAttributes[] = {"axis", "batch_axes"};

constinit const OpDef kGather = {
    .name = "Gather",
    .num_inputs = 2,
    .attribute_names = kGatherAttributes,
    .infer = InferGather,
    .batch =
        [](const BatchedCall& batch) {
          const OpCall& call = batch.call;
          if (batch.batched[0] || call.attribute<int64_t>(1) != 0)
            return BatchIndexed(batch);
          // One table serves every example: the batch axis joins I.
          Apply(call.With(batch.values));
          call.outputs[0] =
              MoveAxis(call.outputs[0], call.attribute<int64_t>(0), 0);
        },
    .linearity = Linearity::kLinear,
};

constexpr const char* kScatterAttributes[] = {"axis", "batch_axes", "size"};

constinit const OpDef kScatterAdd = {
    .name = "ScatterAdd",
    .num_inputs = 2,
    .attribute_names = kScatterAttributes,
    .infer = InferScatterAdd,
    .batch = BatchIndexed,
    .linearity = Linearity::kLinear,
};

}  // namespace

OpDefs IndexingOps() { return {&kGather, &kScatterAdd}; }

Tensor BatchGather(const Tensor& x, const Tensor& indices, int64_t axis,
                   int64_t batch_axes) {
  return Apply(kGather, {&x, &indices}, {axis, batch_axes});
}

Tensor BatchScatterAdd(const Tensor& updates, const Tensor& indices,
                       int64_t axis, int64_t batch_axes, int64_t size) {
  return Apply(kScatterAdd, {&updates, &indices}, {axis, batch_axes, size});
}

}  // namespace internal

Tensor Gather(const Tensor& x, const Tensor& indices, int64_t axis) {
  return internal::BatchGather(
      x, indices, internal::NormalizeAxis("Gather", axis, x.shape()), 0);
}

}  // namespace tapeflow
