#include "src/graph/subgraph.h"

#include <algorithm>
#include <variant>

#include "src/core/fail.h"
#include "src/core/nesting.h"

namespace tapeflow::internal {

bool Subgraph::AnySumsComponents(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Graph::Node& node) {
    return std::ranges::any_of(node.attributes, SumsComponents);
  });
}

int Subgraph::DepthOf(const Graph& graph) {
  int deepest = 0;
  for (const Graph::Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      const auto* function =
          std::get_if<std::shared_ptr<const Function>>(&attribute);
      if (function == nullptr) continue;
      if (const auto* body = dynamic_cast<const Subgraph*>(function->get()))
        deepest = std::max(deepest, body->depth_);
    }
  }
  if (deepest >= kMaxBodyDepth) {
    FailWith(ErrorCode::kResourceExhausted, "Nesting",
             "the bodies of Cond, Scan, While and Checkpoint lie more than ",
             kMaxBodyDepth, " deep in one another, which is the limit");
  }
  return deepest + 1;
}

}  // namespace tapeflow::internal
