// What Cond, Scan, While and Checkpoint share. Each is two ops, of which one is
// for bodies that have effects.

#ifndef TAPEFLOW_SRC_OPS_CONTROL_BODY_EFFECTS_H_
#define TAPEFLOW_SRC_OPS_CONTROL_BODY_EFFECTS_H_

#include "src/core/op.h"
#include "src/graph/subgraph.h"
#include "src/ops/control/batch_bodies.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {

// Makes the call anew, through the function that users call. Eagerly that runs
// the bodies op by op, and in a trace it fits them to these very inputs, of
// which two may be one variable.
void Reissue(const OpCall& call);

// Whether Reissue would run the bodies op by op: no trace is running, and any
// predicate can be read.
bool CanRunEagerly(const OpCall& call);

// Takes the call to the tape or the forward pass that is working on an input.
void DifferentiateEffects(const OpCall& call);

// The forward rule of such an op runs it, since its effects may happen only
// once, and hands the outputs to the forward pass with this.
void SupplyOutputs(Tensors outputs);

// The error of a branch or a loop that its caller runs, on a predicate that has
// no single value.
[[noreturn]] void ThrowComponentsDisagree(const char* who);

// The definition of an op that holds bodies.
constexpr OpDef ControlOp(const char* name, Control control,
                          decltype(OpDef::infer) infer,
                          decltype(OpDef::run) run,
                          const OpDef* with_effects = nullptr) {
  return {.name = name,
          .num_inputs = kVariadic,
          .num_outputs = kVariadic,
          .infer = infer,
          .batch = BatchBodies,
          .run = run,
          .linearity = Linearity::kUnknown,
          .control = control,
          .with_effects = with_effects};
}

// Makes `op` the form for bodies with effects. That may have no output, so its
// shape rule must allow for none.
constexpr OpDef WithEffects(OpDef op) {
  op.expand = DifferentiateEffects;
  op.num_variables = kAnyVariables;
  return op;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_CONTROL_BODY_EFFECTS_H_
