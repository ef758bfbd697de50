// Tracing a graph anew, with changes.

#ifndef TAPEFLOW_SRC_GRAPH_REPLAY_H_
#define TAPEFLOW_SRC_GRAPH_REPLAY_H_

#include <functional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/core/built_ins.h"
#include "src/graph/graph.h"
#include "src/graph/tracer.h"

namespace tapeflow::internal {

using CallMaker = void (*)(const OpCall&);
using CaptureMapper = absl::FunctionRef<Tensor(const Tensor&)>;

// A tensor for each value of `graph`, of which only the captures and the first
// inputs are set.
std::vector<Tensor> InitialValues(const Graph& graph,
                                  absl::Span<const Tensor> inputs,
                                  CaptureMapper capture = std::identity());

std::vector<Tensor> ValuesAt(const std::vector<Tensor>& values,
                             absl::Span<const ValueId> ids);

// Has `apply` make the call of `node` on its inputs among `values`, and sets
// its outputs there.
void ApplyNode(const Graph::Node& node, std::vector<Tensor>& values,
               CallMaker apply = Apply);

// Has `apply` make each call of `graph`, and gives the outputs. `capture` gives
// what stands for each captured tensor.
std::vector<Tensor> ReplayWith(const Graph& graph,
                               absl::Span<const Tensor> inputs, CallMaker apply,
                               CaptureMapper capture = std::identity());

// Traces `body` on inputs like those of `graph`.
Graph TraceLike(const Graph& graph, ListFunction body,
                Folding folding = Folding::kAll);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_REPLAY_H_
