// Outlining, the reverse of inlining: it makes functions of parts of a graph.

#ifndef TAPEFLOW_SRC_GRAPH_OUTLINE_H_
#define TAPEFLOW_SRC_GRAPH_OUTLINE_H_

#include <vector>

#include "absl/types/span.h"
#include "src/graph/graph.h"

namespace tapeflow::internal {

// A node of this group stays as it is.
inline constexpr int kNoGroup = -1;

// Stands for a call of a part. It has no kernel: whoever interprets the graph
// runs the next part in its place.
extern const OpDef kCallPart;

struct OutlinedGraph {
  struct Part {
    Graph graph;  // It has its own copy of each capture that it uses.
    int group;
  };

  Graph caller;
  std::vector<Part> parts;  // In the order of their calls.
};

// Makes a part of each run of the nodes of one group. A run grows until another
// needs one of its values. `groups` has an entry for each node. Effects keep
// their order within a group.
OutlinedGraph Outline(const Graph& graph, absl::Span<const int> groups);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_OUTLINE_H_
