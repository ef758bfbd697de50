// Gathering and scattering by addition are each other's transposes.

#include "tapeflow/ops/indexing.h"

#include "gradients/families.h"

namespace tapeflow::internal {
namespace {

Tensor GatherGradient(const ForwardOperation& op, const Tensor& g) {
  const auto axes = AttributesOf<GatherAttributes>(op);
  return Apply(kScatterAdd, {&g, &op.input(1)},
               {axes, op.input_type(0).shape[axes.axis]});
}

Tensor ScatterAddGradient(const ForwardOperation& op, const Tensor& g) {
  return Apply(kGather, {&g, &op.input(1)}, AttributesOf<GatherAttributes>(op));
}

}  // namespace

void AddIndexingRules(RuleTable& rules) {
  rules.Add(kGather,
            MakeRule(ReadsInput(1), GatherGradient, Masking::kSelects));
  rules.Add(kScatterAdd,
            MakeRule(ReadsInput(1), ScatterAddGradient, Masking::kNone));
}

}  // namespace tapeflow::internal
