#include "src/ops/batching.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "src/core/fail.h"
#include "src/ops/composite.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {

Dims Prepend(int64_t size, absl::Span<const int64_t> dims) {
  Dims result = {size};
  result.insert(result.end(), dims.begin(), dims.end());
  return result;
}

Tensor RepeatAlongBatch(const Tensor& x, int64_t size) {
  return Composite(x, [&](const Tensor& x) {
    return BroadcastTo(x, Prepend(size, x.shape()));
  });
}

Tensor BatchedCall::Leading(size_t i) const {
  if (batched[i]) return *values[i];
  return RepeatAlongBatch(*values[i], size);
}

Tensor BatchedCall::Aligned(size_t i, int64_t rank) const {
  if (!batched[i]) return *values[i];
  Dims dims = Prepend(size, call.input(i).shape());
  dims.insert(dims.begin() + 1, rank - call.input(i).rank(), 1);
  return Reshape(*values[i], dims);
}

void BatchedCall::ApplyToLeading(Attributes attributes) const {
  TensorList inputs;
  for (size_t i = 0; i < values.size(); ++i) inputs.push_back(Leading(i));
  Apply({call.op, Borrow(inputs), attributes, call.outputs});
}

void BatchElementwise(const BatchedCall& batch) {
  int64_t rank = 0;
  for (const Tensor* input : batch.call.inputs)
    rank = std::max(rank, input->rank());
  TensorList inputs;
  for (size_t i = 0; i < batch.values.size(); ++i)
    inputs.push_back(batch.Aligned(i, rank));
  Apply(batch.call.With(Borrow(inputs)));
}

void BatchLeadingAxes(const BatchedCall& batch) {
  batch.ApplyToLeading(batch.call.attributes);
}

void BatchAlongAxes(const BatchedCall& batch) {
  absl::InlinedVector<Attribute, 4> attributes(batch.call.attributes.begin(),
                                               batch.call.attributes.end());
  for (size_t i = 0; i < attributes.size(); ++i) {
    const std::string_view name = batch.call.op.attribute_names[i];
    if (name == "axis") ++std::get<int64_t>(attributes[i]);
    if (name != "axes") continue;
    for (int64_t& axis : std::get<Dims>(attributes[i])) ++axis;
  }
  batch.ApplyToLeading(attributes);
}

void RefuseBatchedUpdate(const BatchedCall& batch) {
  Fail(batch.call.op.name,
       "inside Vmap a variable cannot take a value for each example. Return "
       "the values, and assign their sum or mean outside");
}

void BatchByLoop(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  const auto types = InferTypes(call);
  std::vector<std::vector<Tensor>> rows(types.size());
  for (int64_t example = 0; example < batch.size; ++example) {
    TensorList inputs;
    for (size_t i = 0; i < batch.values.size(); ++i) {
      const Tensor& value = *batch.values[i];
      inputs.push_back(batch.batched[i]
                           ? Reshape(Slice(value, 0, example, example + 1),
                                     call.input(i).shape())
                           : value);
    }
    Apply(call.With(Borrow(inputs)));
    for (size_t i = 0; i < types.size(); ++i) {
      rows[i].push_back(Reshape(call.outputs[i], Prepend(1, types[i].shape)));
    }
  }
  for (size_t i = 0; i < types.size(); ++i) {
    call.outputs[i] = batch.size == 0
                          ? Zeros(Prepend(0, types[i].shape), types[i].dtype)
                          : Concat(rows[i], 0);
  }
}

}  // namespace tapeflow::internal
