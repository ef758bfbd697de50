#ifndef TAPEFLOW_COMPILER_LIST_LOOPS_H_
#define TAPEFLOW_COMPILER_LIST_LOOPS_H_

#include <string>

#include "tapeflow/graph/traced_graph.h"

namespace tapeflow {

// The loops of each kernel that the compiler makes of `graph`, as text to read.
// A graph that is not optimised yet is, with the default options.
std::string ListLoops(const TracedGraph& graph);

}  // namespace tapeflow

#endif  // TAPEFLOW_COMPILER_LIST_LOOPS_H_
