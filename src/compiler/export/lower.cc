#include "src/compiler/export/lower.h"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>

#include "src/graph/subgraph.h"
#include "src/graph/tracer.h"
#include "src/ops/normalization.h"
#include "src/transforms/custom_gradient.h"

namespace tapeflow::internal::c99 {
namespace {

using Tensors = std::vector<Tensor>;

// Applies the ops of `graph`, or the simpler ones that they stand for.
Tensors ReplayExpanded(const Graph& graph, absl::Span<const Tensor> inputs) {
  Tensors values(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    values[graph.inputs[i]] = inputs[i];
  for (const Graph::Capture& capture : graph.captures)
    values[capture.value] = capture.tensor;
  const auto gather = [&](absl::Span<const ValueId> ids) {
    Tensors tensors;
    for (const ValueId id : ids) tensors.push_back(values[id]);
    return tensors;
  };

  for (const Graph::Node& node : graph.nodes) {
    const std::string_view name = node.op->name;
    const Tensors operands = gather(node.inputs);
    Tensors results(node.outputs.size());
    if (name == "StopGradient" || name == "Detach") {
      results = operands;
    } else if (name == "CustomGradient") {
      const size_t first = CustomRuleIn(node.attributes).num_arguments;
      std::copy_n(operands.begin() + first, results.size(), results.begin());
    } else if (name == "Checkpoint") {
      results =
          ReplayExpanded(SubgraphOf(node.attributes[0]).graph(), operands);
    } else {
      const InputList borrowed = Borrow(operands);
      const OpCall call = {*node.op, borrowed, node.attributes,
                           absl::MakeSpan(results)};
      if (node.op == &kNormalizeRows) {
        results[0] = ComposeNormalizeRows(call);
      } else if (name == "Split") {
        node.op->run(call);
      } else {
        node.op->expand != nullptr ? node.op->expand(call) : Apply(call);
      }
    }
    for (size_t i = 0; i < results.size(); ++i)
      values[node.outputs[i]] = std::move(results[i]);
  }
  return gather(graph.outputs);
}

// Replaces each read by the value that was last assigned.
std::vector<ValueId> RemoveEffects(Graph& graph) {
  std::vector<ValueId> current(graph.values.size());
  std::iota(current.begin(), current.end(), 0);
  std::vector<bool> is_assigned(graph.values.size());
  std::vector<Graph::Node> kept;
  for (Graph::Node& node : graph.nodes) {
    const std::string_view name = node.op->name;
    if (name == "ReadVariable") {
      current[node.outputs[0]] = current[node.inputs[0]];
    } else if (name == "Assign") {
      current[node.inputs[0]] = current[node.inputs[1]];
      is_assigned[node.inputs[0]] = true;
    } else {
      for (ValueId& id : node.inputs) id = current[id];
      kept.push_back(std::move(node));
    }
  }
  graph.nodes = std::move(kept);
  for (ValueId& id : graph.outputs) id = current[id];

  std::vector<ValueId> assigned;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (!is_assigned[id]) continue;
    assigned.push_back(id);
    graph.outputs.push_back(current[id]);
  }
  return assigned;
}

void RemoveDeadNodes(Graph& graph) {
  std::vector<bool> live(graph.values.size());
  for (const ValueId id : graph.outputs) live[id] = true;
  const auto is_dead = [&](const Graph::Node& node) {
    return node.op->num_variables == 0 &&
           std::none_of(node.outputs.begin(), node.outputs.end(),
                        [&](ValueId id) { return live[id]; });
  };
  for (size_t n = graph.nodes.size(); n-- > 0;) {
    if (is_dead(graph.nodes[n])) continue;
    for (const ValueId id : graph.nodes[n].inputs) live[id] = true;
  }
  std::erase_if(graph.nodes, is_dead);
}

}  // namespace

PureGraph Lower(const Graph& graph) {
  std::vector<Graph::Value> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) inputs.push_back(graph.values[id]);
  Graph expanded = TraceGraph(inputs, [&](absl::Span<const Tensor> arguments) {
    return ReplayExpanded(graph, arguments);
  });
  std::vector<ValueId> assigned = RemoveEffects(expanded);
  RemoveDeadNodes(expanded);
  return {std::move(expanded), std::move(assigned)};
}

}  // namespace tapeflow::internal::c99
