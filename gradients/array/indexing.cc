// Gathering and scattering by addition are each other's transposes.

#include "gradients/families.h"
#include "src/ops/primitives.h"

namespace tapeflow::internal {
namespace {

Tensor GatherGradient(const ForwardOperation& op, const Tensor& g) {
  const int64_t axis = op.attribute<int64_t>("axis");
  return BatchScatterAdd(g, op.input(1), axis,
                         op.attribute<int64_t>("batch_axes"),
                         op.input_type(0).shape[axis]);
}

Tensor ScatterAddGradient(const ForwardOperation& op, const Tensor& g) {
  return BatchGather(g, op.input(1), op.attribute<int64_t>("axis"),
                     op.attribute<int64_t>("batch_axes"));
}

}  // namespace

void AddIndexingRules(RuleTable& rules) {
  rules.Add("Gather", WithMasking(Masking::kSelects,
                                  MakeRule(ReadsInput(1), GatherGradient)));
  rules.Add(
      "ScatterAdd",
      WithMasking(Masking::kNone, MakeRule(ReadsInput(1), ScatterAddGradient)));
}

}  // namespace tapeflow::internal
