#ifndef TAPEFLOW_SRC_GRAPH_TRACER_H_
#define TAPEFLOW_SRC_GRAPH_TRACER_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "src/graph/graph.h"

namespace tapeflow::internal {

// Calls `body` on tensors that have the given types and no values, and records
// its ops. An op on constants alone runs at once, and gives a constant.
Graph TraceGraph(
    absl::Span<const Graph::Value> inputs,
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)> body);

// What the tracer needs to know of `tensor` as an input.
inline Graph::Value ValueLike(const Tensor& tensor) {
  return {tensor.type(), tensor.handle().assignable()};
}

// Tells a running trace, if any, that it is about to take in `graph`.
void InheritUsedTensors(const Graph& graph);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_TRACER_H_
