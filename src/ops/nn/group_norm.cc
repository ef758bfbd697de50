#include <algorithm>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/normalization.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

// Splits the features of [batch, places, features] by group.
UnitValues UnitGroups(const Tensor& x, GroupAttributes attributes) {
  const Shape& shape = x.shape();
  const auto [groups, epsilon] = attributes;
  return {Reshape(x, {shape[0], shape[1], groups, shape[2] / groups}),
          {1, 3},
          {.epsilon = epsilon, .centers = true}};
}

Tensor ComposeGroups(const Tensor& x, const Tensor& scale, const Tensor& offset,
                     GroupAttributes attributes) {
  return Reshape(UnitGroups(x, attributes).unit, x.shape()) * scale + offset;
}

TensorType InferGroups(const OpCall& call, int output) {
  const char* const op = call.op.name;
  const Tensor& x = call.input(0);
  const Tensor& third = call.input(2);
  const auto [groups, epsilon] = AttributesOf<GroupAttributes>(call);
  if (x.dtype() != DType::kFloat32 || x.rank() != 3)
    Fail(op, "needs float32[batch, places, features], got ", x.type());
  const bool is_gradient = &call.op == &kNormalizeGroupsGradient;
  CheckNormalization(op, x, call.input(1), is_gradient ? Tensor() : third,
                     {epsilon});
  CheckFeatureGroups(op, groups, x.shape()[2]);
  if (is_gradient &&
      (third.dtype() != x.dtype() || !MayEqual(third.shape(), x.shape())))
    Fail(op, "x is ", x.type(), ", but its gradient is ", third.type());
  return output == 0 ? x.type() : call.input(1).type();
}

void BatchGroups(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  const Shape& shape = call.input(0).shape();
  const bool shares_features = !batch.batched[1] && !batch.batched[2];
  const auto shared = [&](int i, int neutral) {
    return shares_features ? *batch.values[i]
                           : Filled(call.input(i).type(), neutral);
  };
  const Tensor x =
      Reshape(batch.Leading(0), {batch.size * shape[0], shape[1], shape[2]});
  const Tensor scale = shared(1, 1);
  const Tensor offset = shared(2, 0);
  const Tensor y =
      Reshape(Apply(call.op, {&x, &scale, &offset}, call.attributes),
              Prepend(batch.size, shape));
  call.outputs[0] =
      shares_features ? y : y * batch.Aligned(1, 3) + batch.Aligned(2, 3);
}

void ExpandGroupsGradient(const OpCall& call) {
  const Shape shape = InferGroups(call, 0).shape;
  const UnitValues groups =
      UnitGroups(call.input(0), AttributesOf<GroupAttributes>(call));
  const Tensor& g = call.input(2);
  const Tensor h = Reshape(ChainMul(g, call.input(1)), groups.unit.shape());
  call.outputs[0] = Reshape(groups.Gradient(h), shape);
  call.outputs[1] = Sum(ChainMul(g, Reshape(groups.unit, shape)), {0, 1});
  call.outputs[2] = Sum(g, {0, 1});
}

Tensor NormalizeGroups(const char* op, const Tensor& x, const Tensor& scale,
                       const Tensor& offset, GroupAttributes attributes) {
  if (const Widening wide(op, x); wide) {
    return wide.Round(
        NormalizeGroups(op, wide(x), wide(scale), wide(offset), attributes));
  }
  const Shape shape = RequestedShape(op, x.shape());
  CheckFeatureGroups(op, attributes.groups, shape[-1]);
  const Shape places(absl::MakeConstSpan(shape).subspan(1, shape.size() - 2));
  const Tensor flat = Reshape(x, {shape[0], places.num_elements(), shape[-1]});
  const TensorType vector = {x.dtype(), {shape[-1]}};
  const Tensor factors = scale.defined() ? scale : Filled(vector, 1);
  const Tensor terms = offset.defined() ? offset : Filled(vector, 0);
  return Reshape(
      x.dtype() == DType::kFloat32
          ? Apply(kNormalizeGroups, {&flat, &factors, &terms}, attributes)
          : ComposeGroups(flat, factors, terms, attributes),
      shape);
}

}  // namespace

constinit const Schema<GroupAttributes> kNormalizeGroups({
    .name = "NormalizeGroups",
    .num_inputs = 3,
    .infer = InferGroups,
    .batch = BatchGroups,
});

constinit const Schema<GroupAttributes> kNormalizeGroupsGradient({
    .name = "NormalizeGroupsGradient",
    .num_inputs = 3,
    .num_outputs = 3,
    .infer = InferGroups,
    .expand = ExpandGroupsGradient,
});

void AddGroupNormOps(OpRegistry& ops) {
  ops.Add({&kNormalizeGroups, &kNormalizeGroupsGradient});
  ops.AddFunction("GroupNorm", GroupNorm, {"groups"});
  ops.AddFunction("InstanceNorm", InstanceNorm);
}

void CheckFeatureGroups(const char* op, int64_t groups, int64_t features) {
  if (groups < 1 || (features != kUnknownDim && features % groups != 0)) {
    Fail(op, "the number of groups must divide the ", features,
         " features, got ", groups);
  }
}

Tensor ComposeNormalizeGroups(const OpCall& call) {
  return ComposeGroups(call.input(0), call.input(1), call.input(2),
                       AttributesOf<GroupAttributes>(call));
}

}  // namespace internal

using internal::Inputs;

Tensor GroupNorm(const Tensor& x, int64_t groups, const Tensor& scale,
                 const Tensor& offset, NormalizationOptions options) {
  constexpr const char* kName = "GroupNorm";
  internal::CheckNormalization(kName, x, scale, offset, options);
  if (x.rank() < 2)
    internal::Fail(kName, "needs [batch, ..., features], got ", x.type());
  return internal::Composite(Inputs({&x, &scale, &offset}), [&](Inputs own) {
    return internal::NormalizeGroups(kName, *own[0], *own[1], *own[2],
                                     {groups, options.epsilon});
  });
}

Tensor InstanceNorm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                    NormalizationOptions options) {
  constexpr const char* kName = "InstanceNorm";
  internal::CheckNormalization(kName, x, scale, offset, options);
  if (x.rank() < 3)
    internal::Fail(kName, "needs [batch, places..., features], got ", x.type());
  return internal::Composite(Inputs({&x, &scale, &offset}), [&](Inputs own) {
    return internal::NormalizeGroups(
        kName, *own[0], *own[1], *own[2],
        {std::max<int64_t>(own[0]->shape()[-1], 1), options.epsilon});
  });
}

}  // namespace tapeflow
