#include "src/io/functions/stand_ins.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>
#include <variant>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/graph/replay.h"
#include "src/graph/subgraph.h"
#include "src/io/functions/saved_call.h"
#include "src/transforms/custom_gradient.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

using VariableKeys = std::vector<const AbstractTensorHandle*>;

// Every rule of a loaded graph is one.
const SavedRule& SavedRuleOf(const Graph::Node& node) {
  return *CustomRuleIn(node.attributes).pull.target<SavedRule>();
}

// Adds the replaced variables that the rules and bodies of `node` capture.
void FindReplaced(const Graph::Node& node, const StandIns& stand_ins,
                  std::set<const Subgraph*>& seen, VariableKeys& found) {
  for (const Attribute& attribute : node.attributes) {
    if (!std::holds_alternative<std::shared_ptr<const Function>>(attribute))
      continue;
    const Subgraph* inner = node.op->control == Control::kRuleOnly
                                ? SavedRuleOf(node).graph.get()
                                : &SubgraphOf(attribute);
    if (inner == nullptr || !seen.insert(inner).second) continue;
    for (const Graph::Capture& capture : inner->graph().captures) {
      const AbstractTensorHandle* key = &capture.tensor.handle();
      if (stand_ins.contains(key) && std::ranges::count(found, key) == 0)
        found.push_back(key);
    }
    for (const Graph::Node& other : inner->graph().nodes)
      FindReplaced(other, stand_ins, seen, found);
  }
}

// The stand-ins become further arguments of the op, with no gradient. So each
// transform hands the rule its own view of them, as it does of the others.
void ApplyRuleWithStandIns(const Graph::Node& node, const VariableKeys& keys,
                           const StandIns& stand_ins, Tensors& values) {
  const auto pull = [saved = SavedRuleOf(node), keys](CustomRule::Values all) {
    StandIns given;
    for (size_t i = 0; i < keys.size(); ++i) given[keys[i]] = all.x[i];
    all.x.remove_prefix(keys.size());
    const Tensors results = ReplayWithStandIns(
        saved.graph->graph(), Join({all.x, all.y, all.effects, all.dy}), given);
    Tensors dx(keys.size());
    auto next = results.begin();
    for (const bool has : saved.has_gradient)
      dx.push_back(has ? *next++ : Tensor());
    return dx;
  };
  Tensors inputs;
  for (const AbstractTensorHandle* key : keys)
    inputs.push_back(stand_ins.at(key));
  for (const ValueId id : node.inputs) inputs.push_back(values[id]);
  const size_t count =
      keys.size() + CustomRuleIn(node.attributes).num_arguments;
  Tensors outputs(node.outputs.size());
  Apply({*node.op,
         Borrow(inputs),
         {std::make_shared<const CustomRule>(count, pull)},
         absl::MakeSpan(outputs)});
  for (size_t i = 0; i < outputs.size(); ++i)
    values[node.outputs[i]] = std::move(outputs[i]);
}

// A stand-in that is only read need not be a variable.
void ApplyToStandIns(const OpCall& call) {
  if (&call.op != &kReadVariable) return Apply(call);
  call.outputs[0] = Snapshot(call.input(0));
}

}  // namespace

Tensors ReplayWithStandIns(const Graph& graph, Leaves inputs,
                           const StandIns& stand_ins) {
  Tensors values(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    values[graph.inputs[i]] = inputs[i];
  for (const auto& [id, captured] : graph.captures) {
    const auto found = stand_ins.find(&captured.handle());
    values[id] = found == stand_ins.end() ? captured : found->second;
  }
  for (const Graph::Node& node : graph.nodes) {
    std::set<const Subgraph*> seen;
    VariableKeys keys;
    if (!stand_ins.empty()) FindReplaced(node, stand_ins, seen, keys);
    if (keys.empty()) {
      ApplyNode(node, values, ApplyToStandIns);
    } else if (node.op->control == Control::kRuleOnly) {
      ApplyRuleWithStandIns(node, keys, stand_ins, values);
    } else {
      FailWith(
          ErrorCode::kUnimplemented, "CallWith",
          "a stand-in cannot reach a variable that only a pullback within "
          "a ",
          node.op->name,
          " uses. Give an undefined Tensor for it, and Assign to it instead");
    }
  }
  Tensors outputs;
  for (const ValueId id : graph.outputs) outputs.push_back(values[id]);
  return outputs;
}

}  // namespace tapeflow::internal
