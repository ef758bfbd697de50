#include <optional>
#include <utility>

#include "src/core/cancellation.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/ragged.h"
#include "src/graph/closure.h"
#include "src/ops/control/body_checks.h"
#include "src/ops/control/body_effects.h"
#include "src/ops/control/loop_ops.h"

namespace tapeflow::internal {
namespace {

// Steps for as long as the condition can be read. Gives whether the loop ended.
bool RunReadableSteps(FlatBody condition, FlatBody body, Tensors& carry,
                      WhileOptions& options) {
  while (true) {
    ThrowIfCancelled("While");
    const std::optional<bool> holds = Decision(condition(carry)[0]);
    if (!holds || !*holds) return holds.has_value();
    if (options.max_iterations == 0) ThrowUnfinishedLoop();
    carry = body(carry);
    if (options.max_iterations) --*options.max_iterations;
  }
}

void CheckWhile(const OpCall& call, const WhileAttributes& loop) {
  const Types inputs = InputTypes(call);
  const Types tests = ResultsOf(call, *loop.condition, inputs);
  Needs(call, !tests.empty() && IsPredicate(tests.back()),
        "a condition that gives bool[]");
  const Types carry = OutputsOf(call, *loop.body, inputs);
  Needs(call,
        carry.size() <= inputs.size() &&
            TypeSpan(inputs).last(carry.size()) == TypeSpan(carry),
        "a body that keeps the types of the carry");
  NeedsPlain(call, call.inputs.last(carry.size()));
  Needs(call, !loop.condition->assigns() && !loop.condition->draws(),
        "a condition that changes no variable");
  Needs(call, loop.max_iterations >= -1,
        "max_iterations of 0 or more, or -1 for none");
}

TensorType InferWhile(const OpCall& call, int output) {
  const auto loop = AttributesOf<WhileAttributes>(call);
  if (output == 0) CheckWhile(call, loop);
  return call.outputs.empty() ? TensorType() : loop.body->output_type(output);
}

void RunWhile(const OpCall& call) {
  const auto parts = AttributesOf<WhileAttributes>(call);
  WhileOptions options = parts.options();
  const Tensors inputs = Copy(call.inputs);
  const Leaves captures = parts.Captures(inputs);
  Tensors carry = Copy(parts.Carry(inputs));
  const bool ended = RunReadableSteps(
      [&](Leaves now) { return Tensors{parts.Holds(captures, now)}; },
      [&](Leaves now) { return (*parts.body)(Join({captures, now})); }, carry,
      options);
  if (!ended) ThrowComponentsDisagree("While");
  SetOutputs(call, std::move(carry));
}

}  // namespace

constinit const Schema<WhileAttributes> kWhile(ControlOp(
    "While", Control::kLoop, InferWhile, RunWhile, &kWhileWithEffects));
constinit const Schema<WhileAttributes> kWhileWithEffects(WithEffects(
    ControlOp("WhileWithEffects", Control::kLoop, InferWhile, RunWhile)));

void ThrowUnfinishedLoop() {
  FailWith(ErrorCode::kOutOfRange, "While",
           "the condition still holds after max_iterations steps. Raise "
           "max_iterations, or, to stop early on purpose, carry a count and "
           "test it in the condition");
}

void ThrowUnboundedLoop() {
  FailWith(ErrorCode::kFailedPrecondition, "While",
           "reverse mode inside a trace or a Vmap must know how many steps to "
           "keep. Give the loop {.max_iterations = n}, or use forward mode");
}

Tensors WhileAsScan(const WhileAttributes& parts, Leaves inputs) {
  const Leaves captures = parts.Captures(inputs);
  const auto step = [&](Leaves carry_and_number) {
    const Leaves carry = carry_and_number.first(parts.body->num_outputs());
    return FlatCond(
        parts.Holds(captures, carry),
        [&](Leaves) { return (*parts.body)(Join({captures, carry})); },
        [&](Leaves) { return Copy(carry); });
  };
  return FlatScan(step, parts.Carry(inputs),
                  {StepNumbers(parts.max_iterations)}, {});
}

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
  const Closure closure({test, step}, TypesOf(now),
                        /*first_is_condition=*/true);
  if (closure.has_effects(0)) {
    Fail("While",
         "the condition must not assign variables or draw random numbers; do "
         "that in the body");
  }
  return closure.Call(
      kWhile, {}, now,
      ToList(WhileAttributes{closure.body(0).get(), closure.body(1).get(),
                             options.max_iterations.value_or(-1)}),
      closure.body(1)->num_outputs());
}

}  // namespace tapeflow::internal
