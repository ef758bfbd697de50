#ifndef TAPEFLOW_SRC_GRAPH_EXECUTABLE_H_
#define TAPEFLOW_SRC_GRAPH_EXECUTABLE_H_

#include "src/graph/graph.h"

namespace tapeflow::internal {

// A graph that is ready to run.
class Executable {
 public:
  virtual ~Executable() = default;

  // The graph as it runs, after any passes.
  virtual const Graph& graph() const = 0;
  // The inputs have the graph's types. Several threads may call this at once.
  virtual void Run(Inputs inputs, absl::Span<Tensor> outputs) const = 0;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_EXECUTABLE_H_
