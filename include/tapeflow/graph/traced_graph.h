#ifndef TAPEFLOW_GRAPH_TRACED_GRAPH_H_
#define TAPEFLOW_GRAPH_TRACED_GRAPH_H_

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/attribute.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {
namespace internal {
struct Graph;
class Executable;
}  // namespace internal

// For TracedGraph::Optimized. The fields mean what they do in TraceOptions.
struct OptimizeOptions {
  bool fuse = true;
  int min_cluster_size = 2;
};

// The ops that a traced function recorded for one set of arguments. Its inputs
// and outputs are the tensors of the arguments and of the result, in order. It
// never changes, copies are cheap, and threads may share it.
class TracedGraph {
 public:
  // A tensor that the graph takes, holds or computes.
  struct Value {
    TensorType type;
    // Stands for a variable itself, which nodes read and assign.
    bool is_variable = false;
    // Defined for a constant and for a captured variable.
    Tensor captured = {};
  };

  // One call of an op. Its inputs and outputs are positions in values().
  class Node {
   public:
    // The name of the op, such as "MatMul".
    std::string_view op() const;
    absl::Span<const int32_t> inputs() const;
    absl::Span<const int32_t> outputs() const;
    // The settings of the call, and their names in the same order.
    absl::Span<const Attribute> attributes() const;
    absl::Span<const char* const> attribute_names() const;

    // Applies the op to tensors that have the types of its inputs.
    std::vector<Tensor> operator()(absl::Span<const Tensor> operands) const;

   private:
    friend class TracedGraph;
    Node(std::shared_ptr<const internal::Graph> graph, size_t index)
        : graph_(std::move(graph)), index_(index) {}

    std::shared_ptr<const internal::Graph> graph_;
    size_t index_;
  };

  // Every value, and the positions among them of the inputs and outputs.
  std::vector<Value> values() const;
  absl::Span<const int32_t> inputs() const;
  absl::Span<const int32_t> outputs() const;
  // In the order in which they run.
  std::vector<Node> nodes() const;

  // Runs the graph. Transforms see through this, as through a traced function.
  std::vector<Tensor> operator()(absl::Span<const Tensor> arguments) const;

  // The graph after the compiler's passes. Under a transform it still runs the
  // ops as they were traced.
  TracedGraph Optimized(OptimizeOptions options = {}) const;

  // A listing, and a drawing for Graphviz. Both show the bodies of ops too.
  std::string ToText() const;
  std::string ToDot() const;

  // The rest is not for use outside the library.
  explicit TracedGraph(const std::shared_ptr<const internal::Graph>& graph);
  // `as_traced` is an Interpreter. `optimized` is null, or compiled from it.
  TracedGraph(std::shared_ptr<const internal::Executable> as_traced,
              std::shared_ptr<const internal::Executable> optimized)
      : as_traced_(std::move(as_traced)), optimized_(std::move(optimized)) {}
  const internal::Graph& graph() const;
  // The graph before any pass, even if this one is optimised.
  const internal::Graph& graph_as_traced() const;

 private:
  std::shared_ptr<const internal::Executable> as_traced_, optimized_;
};

// Prints ToText().
std::ostream& operator<<(std::ostream& out, const TracedGraph& graph);

}  // namespace tapeflow

#endif  // TAPEFLOW_GRAPH_TRACED_GRAPH_H_
