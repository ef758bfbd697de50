#include "src/graph/outline.h"

#include <map>
#include <utility>

#include "src/graph/graph_index.h"

namespace tapeflow::internal {
namespace {

// Positions of nodes, in order.
using NodeRun = std::vector<NodeId>;

// Each run comes after all those whose values it needs.
std::vector<NodeRun> GatherRuns(const Graph& graph,
                                absl::Span<const int> groups) {
  std::vector<NodeRun> closed;
  std::map<int, NodeRun> open;
  // For a value of an open run, that run's group.
  std::vector<int> pending(graph.values.size(), kNoGroup);
  const auto close = [&](int group) {
    for (const NodeId n : open[group]) {
      for (const ValueId id : graph.nodes[n].outputs) pending[id] = kNoGroup;
    }
    closed.push_back(std::move(open[group]));
    open.erase(group);
  };
  for (NodeId n = 0; n < std::ssize(graph.nodes); ++n) {
    const int group = groups[n];
    for (const ValueId id : graph.nodes[n].inputs) {
      if (pending[id] != kNoGroup && pending[id] != group) close(pending[id]);
    }
    if (group == kNoGroup) {
      // An effect that stands alone may share its variable with any run.
      while (graph.nodes[n].op->num_variables > 0 && !open.empty())
        close(open.begin()->first);
      closed.push_back({n});
      continue;
    }
    open[group].push_back(n);
    for (const ValueId id : graph.nodes[n].outputs) pending[id] = group;
  }
  while (!open.empty()) close(open.begin()->first);
  return closed;
}

}  // namespace

constinit const OpDef kCallPart = {
    .name = "Call", .num_inputs = kVariadic, .num_outputs = kVariadic};

OutlinedGraph Outline(const Graph& graph, absl::Span<const int> groups) {
  const GraphIndex index(graph);
  std::vector<const Tensor*> captured(graph.values.size());
  for (const auto& [id, tensor] : graph.captures) captured[id] = &tensor;
  OutlinedGraph outlined = {{.values = graph.values,
                             .inputs = graph.inputs,
                             .captures = graph.captures,
                             .nodes = {},
                             .outputs = graph.outputs,
                             .used_tensors = {}},
                            {}};
  for (const NodeRun& run : GatherRuns(graph, groups)) {
    if (groups[run[0]] == kNoGroup) {
      outlined.caller.nodes.push_back(graph.nodes[run[0]]);
      continue;
    }
    auto [part, inputs, outputs] = index.Extract(run);
    Graph::Node call = {&kCallPart, {}, {}, {outputs.begin(), outputs.end()}};
    const std::vector<ValueId> taken = std::exchange(part.inputs, {});
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (captured[inputs[i]] != nullptr) {
        part.captures.push_back({taken[i], *captured[inputs[i]]});
      } else {
        part.inputs.push_back(taken[i]);
        call.inputs.push_back(inputs[i]);
      }
    }
    outlined.parts.push_back({std::move(part), groups[run[0]]});
    outlined.caller.nodes.push_back(std::move(call));
  }
  return outlined;
}

}  // namespace tapeflow::internal
