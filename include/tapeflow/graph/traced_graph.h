#ifndef TAPEFLOW_GRAPH_TRACED_GRAPH_H_
#define TAPEFLOW_GRAPH_TRACED_GRAPH_H_

#include <memory>
#include <utility>

namespace tapeflow {
namespace internal {
struct Graph;
}  // namespace internal

// The ops that a traced function recorded for one set of arguments. Its inputs
// and outputs are the tensors of the arguments and of the result, in order.
class TracedGraph {
 public:
  // Not for use outside the library.
  explicit TracedGraph(std::shared_ptr<const internal::Graph> graph)
      : graph_(std::move(graph)) {}
  const internal::Graph& graph() const { return *graph_; }

 private:
  std::shared_ptr<const internal::Graph> graph_;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_GRAPH_TRACED_GRAPH_H_
