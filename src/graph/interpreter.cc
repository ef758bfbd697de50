#include "src/graph/interpreter.h"

#include <utility>

#include "src/core/host.h"
#include "src/graph/tracer.h"

namespace tapeflow::internal {

Interpreter::Interpreter(Graph graph, Backend* backend)
    : graph_(std::move(graph)),
      backend_(backend),
      last_use_(graph_.values.size()) {
  for (size_t n = 0; n < graph_.nodes.size(); ++n) {
    for (const ValueId id : graph_.nodes[n].inputs) last_use_[id] = n;
    for (const ValueId id : graph_.nodes[n].outputs) last_use_[id] = n;
  }
  for (const ValueId id : graph_.outputs) last_use_[id] = graph_.nodes.size();
}

void Interpreter::Run(Inputs inputs, absl::Span<Tensor> outputs) const {
  RunWith(inputs, outputs, [&](const OpCall& call) {
    backend_ == nullptr ? Apply(call) : ExecuteProfiled(*backend_, call);
  });
}

void Interpreter::RunWith(Inputs inputs, absl::Span<Tensor> outputs,
                          OpRunner apply) const {
  InheritUsedTensors(graph_);
  std::vector<Tensor> values(graph_.values.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    values[graph_.inputs[i]] = *inputs[i];
  for (const Graph::Capture& capture : graph_.captures)
    values[capture.value] = capture.tensor;

  InputList operands;
  TensorList results;
  for (size_t n = 0; n < graph_.nodes.size(); ++n) {
    const Graph::Node& node = graph_.nodes[n];
    operands.resize(node.inputs.size());
    results.resize(node.outputs.size());
    uint32_t donated = 0;
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i] = &values[node.inputs[i]];
      if (node.op->elementwise && i < 32 && last_use_[node.inputs[i]] == n)
        donated |= 1U << i;
    }
    const ScopedOrigin origin(node.origin);
    apply({*node.op, operands, node.attributes, absl::MakeSpan(results),
           donated});
    for (const ValueId id : node.inputs) {
      if (last_use_[id] == n) values[id] = Tensor();
    }
    for (size_t i = 0; i < results.size(); ++i) {
      Tensor result = std::move(results[i]);
      if (last_use_[node.outputs[i]] != n)
        values[node.outputs[i]] = std::move(result);
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = values[graph_.outputs[i]];
}

std::unique_ptr<const Executable> InterpretOn(Backend& backend, Graph graph) {
  if (&backend == &HostBackend())
    return std::make_unique<const Interpreter>(std::move(graph));
  for (auto& [value, constant] : graph.captures)
    constant = CopyBetween("Trace", HostBackend(), constant, backend);
  return std::make_unique<const Interpreter>(std::move(graph), &backend);
}

}  // namespace tapeflow::internal
