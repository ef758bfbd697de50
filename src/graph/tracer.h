#ifndef TAPEFLOW_SRC_GRAPH_TRACER_H_
#define TAPEFLOW_SRC_GRAPH_TRACER_H_

#include <cstdint>
#include <vector>

#include "src/core/built_ins.h"
#include "src/graph/graph.h"
#include "src/graph/guards.h"

namespace tapeflow::internal {

// Which ops on constants alone run at once, and so give constants.
enum class Folding : uint8_t {
  kAll,
  // For code that may never run, such as a branch. An op that fails is recorded
  // instead, and so is one that might: a loop, a user's op or a device's.
  kHarmless,
};

// Calls `body` on tensors that have the given types and no values, and records
// its ops.
Graph TraceGraph(absl::Span<const Graph::Value> inputs, ListFunction body,
                 Folding folding = Folding::kAll);

// The same for a call on `arguments`, whose values may then decide shapes. Each
// that does is added to `guards`.
Graph TraceCallOn(Inputs arguments, ListFunction body,
                  std::vector<Guard>& guards);

// What the tracer needs to know of `tensor` as an input.
inline Graph::Value ValueLike(const Tensor& tensor) {
  return {tensor.type(), tensor.handle().assignable()};
}

// Tells a running trace, if any, that it is about to take in `graph`.
void InheritUsedTensors(const Graph& graph);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_TRACER_H_
