#ifndef TAPEFLOW_SRC_IO_REPLAY_H_
#define TAPEFLOW_SRC_IO_REPLAY_H_

#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/graph/graph.h"

namespace tapeflow::internal {

// Runs a graph with changes, for a trace to record: `capture` gives what stands
// for each captured tensor, and `apply` makes each call.
inline std::vector<Tensor> Replay(
    const Graph& graph, absl::Span<const Tensor> inputs,
    absl::FunctionRef<Tensor(const Tensor&)> capture,
    absl::FunctionRef<void(const OpCall&)> apply) {
  std::vector<Tensor> values(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    values[graph.inputs[i]] = inputs[i];
  for (const Graph::Capture& captured : graph.captures)
    values[captured.value] = capture(captured.tensor);
  for (const Graph::Node& node : graph.nodes) {
    InputList operands;
    for (const ValueId id : node.inputs) operands.push_back(&values[id]);
    TensorList results(node.outputs.size());
    apply({*node.op, operands, node.attributes, absl::MakeSpan(results)});
    for (size_t i = 0; i < results.size(); ++i)
      values[node.outputs[i]] = std::move(results[i]);
  }
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueId id : graph.outputs) outputs.push_back(values[id]);
  return outputs;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_REPLAY_H_
