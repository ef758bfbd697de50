// Tracing a graph anew, with changes.

#ifndef TAPEFLOW_SRC_GRAPH_REPLAY_H_
#define TAPEFLOW_SRC_GRAPH_REPLAY_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "src/graph/graph.h"
#include "src/graph/tracer.h"

namespace tapeflow::internal {

using CallMaker = void (*)(const OpCall&);
using CaptureMapper = absl::FunctionRef<Tensor(const Tensor&)>;

// Has `apply` make the call of `node` on its inputs among `values`, and sets
// its outputs there.
void ApplyNode(const Graph::Node& node, std::vector<Tensor>& values,
               CallMaker apply = Apply);

// Has `apply` make each call of `graph`, and gives the outputs.
std::vector<Tensor> ReplayWith(const Graph& graph,
                               absl::Span<const Tensor> inputs,
                               CallMaker apply);
// The same, where `capture` gives what stands for each captured tensor.
std::vector<Tensor> ReplayWith(const Graph& graph,
                               absl::Span<const Tensor> inputs, CallMaker apply,
                               CaptureMapper capture);

// Traces `body` on inputs like those of `graph`.
Graph TraceLike(
    const Graph& graph,
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)> body,
    Folding folding = Folding::kAll);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_REPLAY_H_
