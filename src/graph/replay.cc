#include "src/graph/replay.h"

#include <utility>

#include "src/graph/tracer.h"

namespace tapeflow::internal {

void ApplyNode(const Graph::Node& node, std::vector<Tensor>& values,
               CallMaker apply) {
  InputList inputs;
  for (const ValueId input : node.inputs) inputs.push_back(&values[input]);
  TensorList outputs(node.outputs.size());
  apply({*node.op, inputs, node.attributes, absl::MakeSpan(outputs)});
  for (size_t i = 0; i < outputs.size(); ++i)
    values[node.outputs[i]] = std::move(outputs[i]);
}

std::vector<Tensor> InitialValues(const Graph& graph,
                                  absl::Span<const Tensor> inputs,
                                  CaptureMapper capture) {
  std::vector<Tensor> values(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    values[graph.inputs[i]] = inputs[i];
  for (const auto& [id, tensor] : graph.captures) values[id] = capture(tensor);
  return values;
}

std::vector<Tensor> ValuesAt(const std::vector<Tensor>& values,
                             absl::Span<const ValueId> ids) {
  std::vector<Tensor> chosen;
  chosen.reserve(ids.size());
  for (const ValueId id : ids) chosen.push_back(values[id]);
  return chosen;
}

std::vector<Tensor> ReplayWith(const Graph& graph,
                               absl::Span<const Tensor> inputs, CallMaker apply,
                               CaptureMapper capture) {
  std::vector<Tensor> values = InitialValues(graph, inputs, capture);
  for (const Graph::Node& node : graph.nodes) ApplyNode(node, values, apply);
  return ValuesAt(values, graph.outputs);
}

Graph TraceLike(const Graph& graph, ListFunction body, Folding folding) {
  std::vector<Graph::Value> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) inputs.push_back(graph.values[id]);
  return TraceGraph(inputs, body, folding);
}

}  // namespace tapeflow::internal
