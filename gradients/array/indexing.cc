// Gathering and scattering by addition are each other's transposes.

#include "tapeflow/ops/indexing.h"

#include "gradients/families.h"
#include "src/core/schema.h"
#include "src/ops/primitives.h"

namespace tapeflow::internal {
namespace {

Tensor GatherGradient(const ForwardOperation& op, const Tensor& g) {
  const int64_t axis = AttributesOf<GatherAttributes>(op).axis;
  return BatchScatterAdd(g, op.input(1), axis,
                         AttributesOf<GatherAttributes>(op).batch_axes,
                         op.input_type(0).shape[axis]);
}

Tensor ScatterAddGradient(const ForwardOperation& op, const Tensor& g) {
  return BatchGather(g, op.input(1), AttributesOf<GatherAttributes>(op).axis,
                     AttributesOf<GatherAttributes>(op).batch_axes);
}

}  // namespace

void AddIndexingRules(RuleTable& rules) {
  rules.Add(kGather, WithMasking(Masking::kSelects,
                                 MakeRule(ReadsInput(1), GatherGradient)));
  rules.Add(
      kScatterAdd,
      WithMasking(Masking::kNone, MakeRule(ReadsInput(1), ScatterAddGradient)));
}

}  // namespace tapeflow::internal
