#ifndef TAPEFLOW_SRC_GRAPH_OUTLINE_H_
#define TAPEFLOW_SRC_GRAPH_OUTLINE_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "src/graph/executable.h"

namespace tapeflow::internal {

// A node of this group stays as it is.
inline constexpr int kNoGroup = -1;

// `graph` with runs of the nodes of one group each replaced by a call of what
// `make` gives for them. A run grows until another needs one of its values.
// `groups` has an entry for each node. Effects keep their order within a group.
//
// The graphs that `make` gets capture only constants on the host. The result
// may be interpreted only on concrete inputs, while no ambient level is open.
Graph Outline(
    const Graph& graph, absl::Span<const int> groups,
    absl::FunctionRef<std::shared_ptr<const Executable>(Graph part, int group)>
        make);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_OUTLINE_H_
