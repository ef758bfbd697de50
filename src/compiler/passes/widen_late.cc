// Widening is exact, so it commutes with any op that only moves elements, and a
// product can do it as it reads them.

#include <algorithm>
#include <vector>

#include "src/compiler/passes.h"
#include "src/compiler/passes/rewriter.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"

namespace tapeflow::internal {

Graph WidenLate(Graph graph) {
  const auto widens = [&](const Node& node) {
    return node.op == &kCast &&
           IsNarrow(graph.values[node.inputs[0]].type.dtype) &&
           graph.values[node.outputs[0]].type.dtype == DType::kFloat32;
  };
  if (std::ranges::none_of(graph.nodes, widens)) return graph;
  Rewriter rewriter(graph);
  // The narrow tensor of which a float32 value is a copy, if there is one.
  std::vector<Tensor> narrow(graph.values.size());
  return rewriter.Run([&](const Node& node) {
    if (widens(node)) narrow[node.outputs[0]] = rewriter[node.inputs[0]];
    const bool moves =
        (IsView(node) || node.op == &kGather) && node.outputs.size() == 1;
    if (moves && narrow[node.inputs[0]].defined()) {
      std::vector<Tensor> inputs = rewriter.InputsOf(node);
      inputs[0] = narrow[node.inputs[0]];
      const ValueId output = node.outputs[0];
      narrow[output] = Apply(*node.op, Borrow(inputs), node.attributes);
      rewriter[output] = Cast(narrow[output], rewriter.type(output).dtype);
      return;
    }
    if (!IsProduct(node)) return rewriter.Copy(node);
    // One operand stays float32, so that the product does. It is the smaller.
    std::vector<Tensor> inputs = rewriter.InputsOf(node);
    const int larger = inputs[1].size() >= inputs[0].size() ? 1 : 0;
    for (const int i : {larger, 1 - larger}) {
      if (!narrow[node.inputs[i]].defined() || IsNarrow(inputs[1 - i].dtype()))
        continue;
      inputs[i] = narrow[node.inputs[i]];
    }
    rewriter[node.outputs[0]] =
        Apply(*node.op, Borrow(inputs), node.attributes);
  });
}

}  // namespace tapeflow::internal
