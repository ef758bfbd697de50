

#include "tapeflow/transforms/checkpoint.h"

#include "src/core/level.h"
#include "src/core/ragged.h"
#include "src/graph/closure.h"
#include "src/ops/control/batch_bodies.h"
#include "src/ops/control/body_checks.h"
#include "src/ops/control/body_effects.h"
#include "src/ops/control/branch_ops.h"
#include "src/ops/registry.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

TensorType InferCheckpoint(const OpCall& call, int output) {
  const Subgraph& body = BodyOf(call.attributes);
  if (output == 0) OutputsOf(call, body, InputTypes(call));
  return call.outputs.empty() ? TensorType() : body.output_type(output);
}

constexpr OpDef CheckpointOp() {
  return {.name = "Checkpoint",
          .num_inputs = kVariadic,
          .num_outputs = kVariadic,
          .infer = InferCheckpoint,
          .batch = BatchBodies,
          .run = ReplayBody,
          .linearity = Linearity::kUnknown,
          .control = Control::kCall,
          .with_effects = &kCheckpointWithEffects};
}

}  // namespace

constinit const Schema<BodyAttributes> kCheckpoint(CheckpointOp());
constinit const Schema<BodyAttributes> kCheckpointWithEffects(
    WithEffects(CheckpointOp(), "CheckpointWithEffects"));

void AddCheckpointOps(OpRegistry& ops) {
  ops.Add({&kCheckpoint, &kCheckpointWithEffects});
}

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
