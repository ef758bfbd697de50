#ifndef TAPEFLOW_SRC_GRAPH_INTERPRETER_H_
#define TAPEFLOW_SRC_GRAPH_INTERPRETER_H_

#include <memory>
#include <vector>

#include "src/core/backend.h"
#include "src/core/hooks.h"
#include "src/graph/graph.h"

namespace tapeflow::internal {

// Replays a graph op by op through Apply, so that any transform around the call
// sees the ops. A value is freed, or its memory reused, at its last use.
class Interpreter final : public Executable {
 public:
  // With a `backend`, the ops go straight to that, and take its buffers.
  explicit Interpreter(Graph graph, Backend* backend = nullptr);

  const Graph& graph() const override { return graph_; }

  void Run(Inputs inputs, absl::Span<Tensor> outputs) const override;
  // Has `apply` make each call, in place of Apply.
  void RunWith(Inputs inputs, absl::Span<Tensor> outputs, OpRunner apply) const;

 private:
  Graph graph_;
  Backend* backend_;
  // For each value, the last node that uses or makes it; past the end for an
  // output of the graph.
  std::vector<size_t> last_use_;
};

// Runs `graph` op by op, on the buffers of `backend`.
std::unique_ptr<const Executable> InterpretOn(Backend& backend, Graph graph);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_INTERPRETER_H_
