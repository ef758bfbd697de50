// Runs a traced function whose tensors are on devices.

#ifndef TAPEFLOW_SRC_GRAPH_PLACED_PROGRAM_H_
#define TAPEFLOW_SRC_GRAPH_PLACED_PROGRAM_H_

#include "src/graph/device_function.h"

namespace tapeflow::internal {

// Whether `graph` needs PlaceProgram even if its inputs are on the host.
bool UsesDevices(const Graph& graph);

// Runs each op of `graph` where it would run eagerly. The ops that cross
// devices cut the graph into segments, and each device gets its part of a
// segment as one function. Run the result only on concrete inputs, and while
// no ambient level is open.
SharedExecutable PlaceProgram(Graph graph, GraphCompiler compiler);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_PLACED_PROGRAM_H_
