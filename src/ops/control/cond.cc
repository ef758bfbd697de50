// Cond(predicate, operands...), whose two bodies map the operands to the
// outputs.

#include <optional>

#include "src/core/fail.h"
#include "src/graph/closure.h"
#include "src/ops/control/batch_bodies.h"
#include "src/ops/control/body_effects.h"
#include "src/ops/registry.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

void RunCond(const OpCall& call) {
  const std::optional<bool> holds = Decision(call.input(0));
  if (!holds) ThrowComponentsDisagree("Cond");
  SetOutputs(call, SubgraphOf(call.attributes[*holds ? 0 : 1])(
                       Copy(call.inputs.subspan(1))));
}

constexpr const char* kCondAttributes[] = {"if_true", "if_false"};

constexpr OpDef CondOp() {
  return {.name = "Cond",
          .num_inputs = kVariadic,
          .num_outputs = kVariadic,
          .attribute_names = kCondAttributes,
          .infer = InferFromAnyBody<0>,
          .batch = BatchBodies,
          .run = RunCond,
          .linearity = Linearity::kUnknown,
          .control = Control::kBranch};
}

constinit const OpDef kCond = CondOp();
constinit const OpDef kCondWithEffects =
    WithEffects(CondOp(), "CondWithEffects");

}  // namespace

OpDefs CondOps() { return {&kCond, &kCondWithEffects}; }

Tensors FlatCond(const Tensor& predicate, FlatBody if_true, FlatBody if_false) {
  const Tensor condition = CheckedPredicate("Cond", predicate);
  if (const std::optional<bool> holds = Decision(condition))
    return Snapshots(*holds ? if_true({}) : if_false({}));
  const Closure closure({if_true, if_false}, {});
  const Subgraph& first = *closure.body(0);
  const Subgraph& second = *closure.body(1);
  for (size_t i = 0; i < first.num_outputs(); ++i) {
    if (first.output_type(i) != second.output_type(i)) {
      Fail("Cond", "tensor ", i, " of the result is ", first.output_type(i),
           " in one branch and ", second.output_type(i), " in the other");
    }
  }
  return closure.Call(kCond, {condition}, {},
                      {closure.body(0), closure.body(1)}, first.num_outputs());
}

}  // namespace tapeflow::internal
