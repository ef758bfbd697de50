#include <algorithm>
#include <ranges>
#include <vector>

#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/ops/control/loop_ops.h"

namespace tapeflow::internal {
namespace {

// A write must run even if nothing reads it. So must a While with a limit,
// which fails if it is cut short. Its gradient, which does not read its
// results, relies on that.
bool MustRun(const Node& node) {
  return IsWrite(node) || (IsWhile(*node.op) &&
                           AttributesOf<WhileAttributes>(node).is_bounded());
}

}  // namespace

void RemoveDeadCode(Graph& graph) {
  std::vector<bool> live(graph.values.size());
  for (const ValueId output : graph.outputs) live[output] = true;
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (!MustRun(node) &&
        std::ranges::none_of(node.outputs, [&](ValueId output) -> bool {
          return live[output];
        })) {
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
