#include "src/ops/control/branch_ops.h"

#include <optional>

#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/ragged.h"
#include "src/graph/closure.h"
#include "src/ops/control/body_checks.h"
#include "src/ops/control/body_effects.h"
#include "src/transforms/flat.h"
#include "tapeflow/transforms/checkpoint.h"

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

TensorType InferCheckpoint(const OpCall& call, int output) {
  const Subgraph& body = BodyOf(call.attributes);
  if (output == 0) OutputsOf(call, body, InputTypes(call));
  return call.outputs.empty() ? TensorType() : body.output_type(output);
}

}  // namespace

constinit const Schema<CondAttributes> kCond(ControlOp("Cond", Control::kBranch,
                                                       InferCond, RunCond,
                                                       &kCondWithEffects));
constinit const Schema<CondAttributes> kCondWithEffects(WithEffects(
    ControlOp("CondWithEffects", Control::kBranch, InferCond, RunCond)));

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

constinit const Schema<BodyAttributes> kCheckpoint(
    ControlOp("Checkpoint", Control::kCall, InferCheckpoint, ReplayBody,
              &kCheckpointWithEffects));
constinit const Schema<BodyAttributes> kCheckpointWithEffects(
    WithEffects(ControlOp("CheckpointWithEffects", Control::kCall,
                          InferCheckpoint, ReplayBody)));

Tensors FlatCheckpoint(FlatBody body, Leaves x) {
  if (thread_state.open_levels == 0 || AnyRagged(Borrow(x)))
    return Snapshots(body(x));
  // A variable stays itself, as if captured, so that the body can assign it.
  Tensors values = Copy(x);
  std::erase_if(values,
                [](const Tensor& leaf) { return leaf.handle().assignable(); });
  const auto with_variables = [&](Leaves traced) {
    Tensors arguments = Copy(x);
    const Tensor* next = traced.data();
    for (Tensor& argument : arguments) {
      if (!argument.handle().assignable()) argument = *next++;
    }
    return body(arguments);
  };
  try {
    const Closure closure({with_variables}, TypesOf(values));
    return closure.Call(kCheckpoint, {}, values,
                        ToList(BodyAttributes{closure.body(0).get()}),
                        closure.body(0)->num_outputs());
  } catch (const RaggedError&) {
    // It has no graph, so its tensors are kept instead.
    return Snapshots(body(x));
  }
}

}  // namespace tapeflow::internal
