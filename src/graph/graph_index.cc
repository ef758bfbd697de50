#include "src/graph/graph_index.h"

#include <numeric>

#include "src/core/hash_map.h"

namespace tapeflow::internal {

GraphIndex::GraphIndex(const Graph& graph)
    : graph_(graph),
      producers_(graph.values.size(), kNoNode),
      first_user_(graph.values.size() + 1),
      is_output_(graph.values.size()) {
  for (const Graph::Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) ++first_user_[input];
  }
  // Each entry is first the end of its range, and is counted down to the start.
  std::partial_sum(first_user_.begin(), first_user_.end(), first_user_.begin());
  users_.resize(first_user_.back());
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    for (const ValueId input : graph.nodes[id].inputs)
      users_[--first_user_[input]] = id;
    for (const ValueId output : graph.nodes[id].outputs)
      producers_[output] = id;
  }
  for (const ValueId output : graph.outputs) is_output_[output] = true;
}

GraphIndex::Part GraphIndex::Extract(absl::Span<const NodeId> nodes) const {
  Part part;
  FlatMap<ValueId, ValueId> renamed;
  renamed.Reserve(2 * nodes.size());
  // For each value of the part, how many of its uses are not in the part.
  std::vector<size_t> uses_outside;
  const auto rename = [&](ValueId whole, bool is_input) {
    return renamed.FindOrAdd(whole, [&] {
      const auto own = static_cast<ValueId>(part.graph.values.size());
      part.graph.values.push_back(graph_.values[whole]);
      uses_outside.push_back(users(whole).size() + (is_output(whole) ? 1 : 0));
      if (is_input) {
        part.inputs.push_back(whole);
        part.graph.inputs.push_back(own);
      }
      return own;
    });
  };
  part.graph.nodes.reserve(nodes.size());
  for (const NodeId id : nodes) {
    Graph::Node& node = part.graph.nodes.emplace_back(graph_.nodes[id]);
    for (ValueId& input : node.inputs) {
      input = rename(input, /*is_input=*/true);
      --uses_outside[input];
    }
    for (ValueId& output : node.outputs)
      output = rename(output, /*is_input=*/false);
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    const auto& outputs = part.graph.nodes[i].outputs;
    for (size_t j = 0; j < outputs.size(); ++j) {
      if (uses_outside[outputs[j]] == 0) continue;
      part.outputs.push_back(graph_.nodes[nodes[i]].outputs[j]);
      part.graph.outputs.push_back(outputs[j]);
    }
  }
  return part;
}

}  // namespace tapeflow::internal
