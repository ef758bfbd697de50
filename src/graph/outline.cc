#include "src/graph/outline.h"

#include <map>
#include <utility>

#include "src/core/hash_map.h"

namespace tapeflow::internal {
namespace {

// Positions of nodes, in order.
using NodeRun = std::vector<size_t>;

// Each run comes after all those whose values it needs.
std::vector<NodeRun> GatherRuns(const Graph& graph,
                                absl::Span<const int> groups) {
  std::vector<NodeRun> closed;
  std::map<int, NodeRun> open;
  // For a value of an open run, that run's group.
  std::vector<int> pending(graph.values.size(), kNoGroup);
  const auto close = [&](int group) {
    for (const size_t n : open[group]) {
      for (const ValueId id : graph.nodes[n].outputs) pending[id] = kNoGroup;
    }
    closed.push_back(std::move(open[group]));
    open.erase(group);
  };
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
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

class Outliner {
 public:
  Outliner(const Graph& graph, const std::vector<NodeRun>& runs)
      : graph_(graph),
        last_run_(graph.values.size()),
        constants_(graph.values.size()) {
    for (size_t r = 0; r < runs.size(); ++r) {
      for (const size_t n : runs[r]) {
        for (const ValueId id : graph.nodes[n].inputs) last_run_[id] = r;
      }
    }
    for (const ValueId id : graph.outputs) last_run_[id] = runs.size();
    for (const auto& [id, tensor] : graph.captures) constants_[id] = &tensor;
  }

  // The graph of run `r`. Gives `call` its inputs and outputs.
  Graph Extract(const NodeRun& run, size_t r, Graph::Node& call) const {
    Graph part;
    HashMap<ValueId, ValueId> inner;
    const auto add = [&](ValueId id) {
      part.values.push_back(graph_.values[id]);
      return inner[id] = static_cast<ValueId>(part.values.size()) - 1;
    };
    const auto take = [&](ValueId id) {
      if (inner.contains(id)) return inner[id];
      if (constants_[id] != nullptr) {
        part.captures.push_back({add(id), *constants_[id]});
      } else {
        part.inputs.push_back(add(id));
        call.inputs.push_back(id);
      }
      return inner[id];
    };
    for (const size_t n : run) {
      Graph::Node node = graph_.nodes[n];
      for (ValueId& id : node.inputs) id = take(id);
      for (ValueId& id : node.outputs) {
        const ValueId outer = std::exchange(id, add(id));
        if (last_run_[outer] <= r) continue;
        part.outputs.push_back(id);
        call.outputs.push_back(outer);
      }
      part.nodes.push_back(std::move(node));
    }
    return part;
  }

 private:
  const Graph& graph_;
  std::vector<size_t> last_run_;  // The last that uses each value.
  std::vector<const Tensor*> constants_;
};

}  // namespace

constinit const OpDef kCallPart = {
    .name = "Call", .num_inputs = kVariadic, .num_outputs = kVariadic};

OutlinedGraph Outline(const Graph& graph, absl::Span<const int> groups) {
  const std::vector<NodeRun> runs = GatherRuns(graph, groups);
  const Outliner outliner(graph, runs);
  OutlinedGraph outlined = {{.values = graph.values,
                             .inputs = graph.inputs,
                             .captures = graph.captures,
                             .nodes = {},
                             .outputs = graph.outputs,
                             .used_tensors = {}},
                            {}};
  for (size_t r = 0; r < runs.size(); ++r) {
    const size_t first = runs[r].front();
    if (groups[first] == kNoGroup) {
      outlined.caller.nodes.push_back(graph.nodes[first]);
      continue;
    }
    Graph::Node call = {&kCallPart, {}, {}, {}};
    outlined.parts.push_back(
        {outliner.Extract(runs[r], r, call), groups[first]});
    outlined.caller.nodes.push_back(std::move(call));
  }
  return outlined;
}

}  // namespace tapeflow::internal
