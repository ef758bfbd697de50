// Brings a graph down to the ops that are written as C.

#ifndef TAPEFLOW_SRC_BACKENDS_C99_LOWER_H_
#define TAPEFLOW_SRC_BACKENDS_C99_LOWER_H_

#include <vector>

#include "src/graph/graph.h"

namespace tapeflow::internal::c99 {

// It has no effects, composites, checkpoints, identities or dead nodes, and is
// fused. A variable stands for the value that it has when the call starts.
struct PureGraph {
  Graph graph;
  // The variables whose final values end the outputs, in the same order.
  std::vector<ValueId> assigned;
};

// The bodies of loops and branches stay as they are.
PureGraph Lower(const Graph& graph);

}  // namespace tapeflow::internal::c99

#endif  // TAPEFLOW_SRC_BACKENDS_C99_LOWER_H_
