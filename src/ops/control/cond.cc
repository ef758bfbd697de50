

#include <optional>

#include "src/core/fail.h"
#include "src/graph/closure.h"
#include "src/ops/control/batch_bodies.h"
#include "src/ops/control/body_checks.h"
#include "src/ops/control/body_effects.h"
#include "src/ops/control/branch_ops.h"
#include "src/ops/registry.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

TensorType InferCond(const OpCall& call, int output) {
  const auto cond = AttributesOf<CondAttributes>(call);
  if (output == 0) {
    Needs(call, IsPredicate(call.input(0).type()), "a bool[] predicate");
    NeedsPlain(call, call.inputs.first(1));
    const Types inputs = InputTypes(call);
    const TypeSpan operands = TypeSpan(inputs).subspan(1);
    Needs(call,
          OutputsOf(call, *cond.if_true, operands) ==
              OutputsOf(call, *cond.if_false, operands),
          "branches that give the same types");
  }
  return call.outputs.empty() ? TensorType()
                              : cond.if_true->output_type(output);
}

void RunCond(const OpCall& call) {
  const std::optional<bool> holds = Decision(call.input(0));
  if (!holds) ThrowComponentsDisagree("Cond");
  SetOutputs(call,
             BranchOf(call.attributes, *holds)(Copy(call.inputs.subspan(1))));
}

constexpr OpDef CondOp() {
  return {.name = "Cond",
          .num_inputs = kVariadic,
          .num_outputs = kVariadic,
          .infer = InferCond,
          .batch = BatchBodies,
          .run = RunCond,
          .linearity = Linearity::kUnknown,
          .control = Control::kBranch,
          .with_effects = &kCondWithEffects};
}

}  // namespace

constinit const Schema<CondAttributes> kCond(CondOp());
constinit const Schema<CondAttributes> kCondWithEffects(
    WithEffects(CondOp(), "CondWithEffects"));

void AddCondOps(OpRegistry& ops) { ops.Add({&kCond, &kCondWithEffects}); }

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
                      ToList(CondAttributes{&first, &second}),
                      first.num_outputs());
}

}  // namespace tapeflow::internal
