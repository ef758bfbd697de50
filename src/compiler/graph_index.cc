#include "src/compiler/graph_index.h"

#include <algorithm>
#include <numeric>
#include <utility>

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
  HashMap<ValueId, ValueId> renamed;
  // For each value of the part, how many of its uses are not in the part.
  std::vector<size_t> uses_outside;
  const auto add_value = [&](ValueId whole) {
    part.graph.values.push_back(graph_.values[whole]);
    uses_outside.push_back(users(whole).size() + (is_output(whole) ? 1 : 0));
    return renamed[whole] = static_cast<ValueId>(part.graph.values.size()) - 1;
  };
  for (const NodeId id : nodes) {
    Graph::Node node = graph_.nodes[id];
    for (ValueId& input : node.inputs) {
      if (!renamed.contains(input)) {
        part.inputs.push_back(input);
        part.graph.inputs.push_back(add_value(input));
      }
      input = renamed[input];
      --uses_outside[input];
    }
    for (ValueId& output : node.outputs) output = add_value(output);
    part.graph.nodes.push_back(std::move(node));
  }
  for (const NodeId id : nodes) {
    for (const ValueId output : graph_.nodes[id].outputs) {
      if (uses_outside[renamed[output]] == 0) continue;
      part.outputs.push_back(output);
      part.graph.outputs.push_back(renamed[output]);
    }
  }
  return part;
}

}  // namespace tapeflow::internal
