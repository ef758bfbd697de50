#include <utility>

#include "src/core/cancellation.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/ragged.h"
#include "src/graph/closure.h"
#include "src/ops/batching.h"
#include "src/ops/registry.h"
#include "src/transforms/loop_ops.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal {
namespace {

// Steps for as long as the condition can be read. Gives whether the loop ended.
bool RunReadableSteps(FlatBody condition, FlatBody body, Tensors& carry,
                      WhileOptions& options) {
  while (options.max_iterations != 0) {
    ThrowIfCancelled("While");
    const std::optional<bool> holds = Decision(condition(carry)[0]);
    if (!holds) return false;
    if (!*holds) break;
    carry = body(carry);
    if (options.max_iterations) --*options.max_iterations;
  }
  return true;
}

void RunWhile(const OpCall& call) {
  WhileParts parts(call.attributes);
  const Tensors inputs = Copy(call.inputs);
  const Leaves captures = parts.Captures(inputs);
  Tensors carry = Copy(parts.Carry(inputs));
  RunReadableSteps(
      [&](Leaves now) { return Tensors{parts.Holds(captures, now)}; },
      [&](Leaves now) { return parts.body(Join({captures, now})); }, carry,
      parts.options);
  SetOutputs(call, std::move(carry));
}

// Runs until every example is done. Those that finish early keep their carry.
void BatchWhile(const BatchedCall& batch) {
  const WhileParts parts(batch.call.attributes);
  Tensors inputs = Copy(batch.values);
  absl::InlinedVector<bool, 8> batched(batch.batched.begin(),
                                       batch.batched.end());
  for (size_t i = parts.num_captures; i < inputs.size(); ++i) {
    inputs[i] = batch.Leading(i);
    batched[i] = true;
  }
  const auto mapped = [&](const Subgraph& function, Leaves carry) {
    return MapOver(function, Join({parts.Captures(inputs), carry}), batched);
  };
  const auto any_holds = [&](Leaves carry) {
    return Tensors{Sum(mapped(parts.condition, carry).back()) > 0};
  };
  const auto step = [&](Leaves carry) {
    const Tensor holds = mapped(parts.condition, carry).back();
    Tensors running = Join({parts.Captures(inputs), carry});
    if (batch.size > 0) {
      // The body may fail past a loop's end, so a finished example repeats the
      // work of one that runs.
      const Tensor donors = Where(holds, Arange(batch.size), ArgMax(holds));
      for (size_t i = 0; i < running.size(); ++i) {
        if (batched[i]) running[i] = Gather(running[i], donors);
      }
    }
    return SelectExamples(holds, MapOver(parts.body, running, batched), carry);
  };
  SetOutputs(batch.call,
             FlatWhile(any_holds, step, parts.Carry(inputs), parts.options));
}

constexpr const char* kWhileAttributes[] = {"condition", "body",
                                            "max_iterations"};

constinit const OpDef kWhile = {
    .name = "While",
    .num_inputs = kVariadic,
    .num_outputs = kVariadic,
    .attribute_names = kWhileAttributes,
    .infer =
        [](const OpCall& call, int output) {
          return SubgraphOf(call.attributes[1]).output_type(output);
        },
    .batch = BatchWhile,
    .run = RunWhile,
    .linearity = Linearity::kUnknown,
    .control = Control::kLoop,
};

}  // namespace

OpDefs WhileOps() { return {&kWhile}; }

Tensors FlatWhile(FlatBody condition, FlatBody body, Leaves carry,
                  WhileOptions options) {
  if (options.max_iterations.value_or(0) < 0) {
    Fail("While", "max_iterations must not be negative, got ",
         *options.max_iterations);
  }
  const auto test = [&](Leaves now) {
    return Tensors{CheckedPredicate("While", condition(now)[0])};
  };
  const auto step = [&](Leaves now) {
    Tensors next = Snapshots(body(now));
    CheckCarry("While", now, next);
    return next;
  };
  Tensors now = Snapshots(carry);
  if (thread_state.tracer == nullptr &&
      RunReadableSteps(test, step, now, options))
    return now;

  RefuseRagged("While", now);
  const Closure closure({test, step}, TypesOf(now));
  if (closure.has_effects(0)) {
    Fail("While",
         "the condition must not assign variables or draw random numbers; do "
         "that in the body");
  }
  return closure.Call(
      kWhile, {}, now,
      {closure.body(0), closure.body(1), options.max_iterations.value_or(-1)},
      closure.body(1)->num_outputs());
}

}  // namespace tapeflow::internal
