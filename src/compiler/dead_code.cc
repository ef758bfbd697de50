#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "src/compiler/known_ops.h"
#include "src/compiler/passes.h"

namespace tapeflow::internal {

void RemoveDeadCode(Graph& graph) {
  std::vector<bool> live(graph.values.size());
  for (const ValueId output : graph.outputs) live[output] = true;
  for (Node& node : std::views::reverse(graph.nodes)) {
    const bool writes = IsWrite(node);
    if (!writes && std::ranges::none_of(
                       node.outputs,
                       [&](ValueId output) -> bool { return live[output]; })) {
      node.op = nullptr;
      continue;
    }
    for (const ValueId input : node.inputs) live[input] = true;
  }
  std::erase_if(graph.nodes,
                [](const Node& node) { return node.op == nullptr; });
  std::erase_if(graph.captures, [&](const Graph::Capture& capture) {
    return !live[capture.value];
  });
}

}  // namespace tapeflow::internal
