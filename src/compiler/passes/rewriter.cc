#include "src/compiler/passes/rewriter.h"

#include "src/compiler/passes.h"

namespace tapeflow::internal {

Graph Rewriter::Run(absl::FunctionRef<void(const Node&)> visit) {
  const auto rewrite = [&](absl::Span<const Tensor> arguments) {
    tensors_.resize(graph().values.size());
    for (size_t i = 0; i < arguments.size(); ++i)
      tensors_[graph().inputs[i]] = arguments[i];
    for (const Graph::Capture& capture : graph().captures)
      tensors_[capture.value] = capture.tensor;
    for (const Node& node : graph().nodes) visit(node);
    std::vector<Tensor> outputs;
    for (const ValueId output : graph().outputs)
      outputs.push_back(tensors_[output]);
    tensors_.clear();
    return outputs;
  };
  // An op that fails must do so in its turn, after the assignments before it.
  Graph result = TraceLike(graph(), rewrite, Folding::kHarmless);
  result.used_tensors.clear();
  MergeCommonSubexpressions(result);
  RemoveDeadCode(result);
  return result;
}

std::vector<Tensor> Rewriter::InputsOf(const Node& node) const {
  std::vector<Tensor> inputs;
  for (const ValueId input : node.inputs) inputs.push_back(tensors_[input]);
  return inputs;
}

void Rewriter::SetOutputs(const Node& node, absl::Span<const Tensor> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i)
    tensors_[node.outputs[i]] = outputs[i];
}

void Rewriter::Copy(const Node& node, CallMaker apply) {
  ApplyNode(node, tensors_, apply);
}

}  // namespace tapeflow::internal
