#include "src/ops/control/body_checks.h"

#include "src/core/fail.h"
#include "src/core/variable_handle.h"

namespace tapeflow::internal {

Types TypesIn(const Graph& graph, absl::Span<const ValueId> ids) {
  Types types;
  types.reserve(ids.size());
  for (const ValueId id : ids) types.push_back(graph.values[id].type);
  return types;
}

Types InputTypes(const OpCall& call) {
  Types types;
  types.reserve(call.inputs.size());
  for (const Tensor* input : call.inputs) types.push_back(input->type());
  return types;
}

void Needs(const OpCall& call, bool holds, const char* what) {
  if (!holds) Fail(call.op.name, "needs ", what);
}

void NeedsPlain(const OpCall& call, Inputs inputs) {
  for (const Tensor* input : inputs)
    Needs(call, !input->handle().assignable(), "plain tensors to work on");
}

Types ResultsOf(const OpCall& call, const Subgraph& body, TypeSpan inputs) {
  const Graph& graph = body.graph();
  Needs(call, TypeSpan(TypesIn(graph, graph.inputs)) == inputs,
        "a body that takes the types of its inputs");
  for (size_t i = 0; HoldsBody(call.op) && i < inputs.size(); ++i) {
    const size_t input = call.inputs.size() - inputs.size() + i;
    if (graph.values[graph.inputs[i]].is_variable) {
      CheckVariable(call, input);
    } else {
      NeedsPlain(call, call.inputs.subspan(input, 1));
    }
  }
  return TypesIn(graph, graph.outputs);
}

Types OutputsOf(const OpCall& call, const Subgraph& body, TypeSpan inputs) {
  Types types = ResultsOf(call, body, inputs);
  Needs(call, types.size() == call.outputs.size(),
        "as many outputs as its body has");
  return types;
}

}  // namespace tapeflow::internal
