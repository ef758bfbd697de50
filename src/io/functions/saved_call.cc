#include "src/io/functions/saved_call.h"

#include <algorithm>

#include "src/graph/widening.h"
#include "src/io/bytes.h"
#include "src/ops/control/body_checks.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

// A rule comes from the file too, and must fit the call that holds it.
void CheckSavedRule(const OpCall& call) {
  // The shape rule counts the inputs.
  InferTypes(call);
  const CustomRule& rule = CustomRuleIn(call.attributes);
  const SavedRule& saved = *rule.pull.target<SavedRule>();
  if (saved.graph == nullptr) return;
  Types inputs = InputTypes(call);
  for (size_t i = 0; i < call.outputs.size(); ++i)
    inputs.push_back(call.input(rule.num_arguments + i).type());
  Needs(call,
        std::ssize(ResultsOf(call, *saved.graph, inputs)) ==
            std::ranges::count(saved.has_gradient, true),
        "a rule that gives the gradients it lists");
  const Graph& graph = saved.graph->graph();
  for (const ValueId id : graph.inputs)
    Needs(call, !graph.values[id].is_variable, "a rule on plain tensors");
}

void CheckCount(const OpCall& call, const char* what, int needed, size_t got) {
  if (needed == kVariadic && got == 0) Fail(call.op.name, "has no ", what);
  if (needed != kVariadic && got != static_cast<size_t>(needed))
    Fail(call.op.name, "has ", needed, " ", what, ", got ", got);
}

}  // namespace

std::vector<Tensor> SavedRule::operator()(
    const CustomRule::Values& values) const {
  if (graph == nullptr) {
    throw RuleNotSaved(
        ErrorCode::kUnimplemented,
        Text("CustomGradient: a saved function keeps pullbacks within "
             "pullbacks only ",
             kMaxRuleNesting, " deep, and this derivative needs more"));
  }
  const Tensors given =
      (*graph)(Join({values.x, values.y, values.effects, values.dy}));
  Tensors dx;
  dx.reserve(has_gradient.size());
  auto next = given.begin();
  for (const bool has : has_gradient) dx.push_back(has ? *next++ : Tensor());
  return dx;
}

void CheckAttributeKind(const OpDef& op, size_t i, AttributeKind kind) {
  // A user's op takes any value, but no function.
  const bool fits =
      op.attribute_kinds.empty()
          ? kind != AttributeKind::kBody && kind != AttributeKind::kRule
          : kind == op.attribute_kinds[i];
  if (!fits)
    Fail(op.name, "attribute '", op.attribute_names[i], "' has the wrong type");
}

void CheckIsBody(const Graph& graph) {
  for (const Graph::Capture& capture : graph.captures) {
    if (capture.tensor.handle().assignable())
      FailMalformed("a body uses a variable that is not its input");
    if (capture.tensor.rank() > 0)
      FailMalformed("a body holds a constant that is not of rank 0");
  }
}

void CheckSavedCall(const OpCall& call) {
  const OpDef& op = call.op;
  if (!IsSavedByName(op) || op.crosses_devices) Fail(op.name, "is never saved");
  CheckCount(call, "inputs", op.num_inputs, call.inputs.size());
  if (!HoldsEffects(op))
    CheckCount(call, "outputs", op.num_outputs, call.outputs.size());
  bool is_constant = op.num_variables == 0;
  for (int i = 0; i < std::ssize(call.inputs); ++i) {
    const AbstractTensorHandle& input = call.input(i).handle();
    Needs(call,
          HoldsEffects(op) || input.assignable() == (i < op.num_variables),
          "variables for what it reads or assigns, and no others");
    is_constant &= input.level() == 0 &&
                   !WidensLargeTensor(op, input.type(), call.attributes);
  }
  // The tracer would run it at once, at any cost in time and memory.
  Needs(call, !is_constant, "an input that is not a constant");
  if (&op == &kCustomGradient) CheckSavedRule(call);
}

}  // namespace tapeflow::internal
