// Checkpoint(inputs...) runs its body. Being one op, it leaves only its inputs
// on a tape.

#include "tapeflow/transforms/checkpoint.h"

#include "src/core/level.h"
#include "src/core/ragged.h"
#include "src/graph/closure.h"
#include "src/ops/control/batch_bodies.h"
#include "src/ops/control/body_effects.h"
#include "src/ops/registry.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kCheckpointAttributes[] = {"body"};

constexpr OpDef CheckpointOp() {
  return {.name = "Checkpoint",
          .num_inputs = kVariadic,
          .num_outputs = kVariadic,
          .attribute_names = kCheckpointAttributes,
          .infer = InferFromAnyBody<0>,
          .batch = BatchBodies,
          .run = ReplayBody,
          .linearity = Linearity::kUnknown,
          .control = Control::kCall};
}

constinit const OpDef kCheckpoint = CheckpointOp();
constinit const OpDef kCheckpointWithEffects =
    WithEffects(CheckpointOp(), "CheckpointWithEffects");

}  // namespace

OpDefs CheckpointOps() { return {&kCheckpoint, &kCheckpointWithEffects}; }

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
    return closure.Call(kCheckpoint, {}, values, {closure.body(0)},
                        closure.body(0)->num_outputs());
  } catch (const RaggedError&) {
    // It has no graph, so its tensors are kept instead.
    return Snapshots(body(x));
  }
}

}  // namespace tapeflow::internal
