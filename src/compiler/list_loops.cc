#include "tapeflow/compiler/list_loops.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/fail.h"

namespace tapeflow {
namespace internal {
namespace {

std::string ListOf(const char* role, const Graph& graph,
                   absl::Span<const ValueId> values) {
  std::string list;
  for (size_t i = 0; i < values.size(); ++i)
    list +=
        Text(i == 0 ? "" : ", ", role, i, ": ", graph.values[values[i]].type);
  return list;
}

void AppendLoops(const Graph& graph, std::string& text) {
  for (const Graph::Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (const auto* region = FunctionAs<FusedRegion>(attribute)) {
        absl::StrAppend(&text, node.op->name, "(",
                        ListOf("in", graph, node.inputs), ") -> ",
                        ListOf("out", graph, node.outputs), "\n",
                        ToText(region->kernel()));
      } else if (const auto* body = FunctionAs<Subgraph>(attribute)) {
        AppendLoops(body->graph(), text);
      }
    }
  }
}

}  // namespace
}  // namespace internal

std::string ListLoops(const TracedGraph& graph) {
  if (&graph.graph() == &graph.graph_as_traced())
    return ListLoops(graph.Optimized());
  std::string text;
  internal::AppendLoops(graph.graph(), text);
  return text;
}

}  // namespace tapeflow
