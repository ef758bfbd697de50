#ifndef TAPEFLOW_SRC_GRAPH_INTERPRETER_H_
#define TAPEFLOW_SRC_GRAPH_INTERPRETER_H_

#include <cstdint>
#include <vector>

#include "src/graph/graph.h"

namespace tapeflow::internal {

// Replays a graph op by op through Apply, so that any transform around the call
// sees the ops. A value is freed, or its memory reused, at its last use.
class Interpreter {
 public:
  explicit Interpreter(Graph graph);

  const Graph& graph() const { return graph_; }

  // Several threads may run one interpreter at once.
  void Run(Inputs inputs, absl::Span<Tensor> outputs) const;

 private:
  Graph graph_;
  // For each value, the last node that uses or makes it; past the end for an
  // output of the graph.
  std::vector<size_t> last_use_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_INTERPRETER_H_
