#include "src/compiler/passes.h"
#include "src/compiler/passes/rewriter.h"
#include "src/core/hash_map.h"
#include "src/core/variable_handle.h"
#include "src/ops/collective/component_number.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {

Graph Lower(const Graph& graph) {
  Rewriter rewriter(graph);
  HashMap<ValueId, Tensor> known_values;
  return rewriter.Run([&](const Node& node) {
    if (node.op->only_for_gradients) return rewriter.Copy(node, node.op->run);
    // Its input would otherwise have to be stored, though it is never read.
    if (node.op == &kComponentNumber) {
      rewriter[node.outputs[0]] = Scalar(ComponentNumberHere(node.attributes));
      return;
    }
    if (node.op == &kReadVariable) {
      Tensor& known = known_values[node.inputs[0]];
      if (!known.defined())
        known = Apply(*node.op, {&rewriter[node.inputs[0]]});
      rewriter[node.outputs[0]] = known;
      return;
    }
    rewriter.Copy(node);
    if (!IsEffect(node)) return;
    for (const ValueId input : node.inputs) known_values.erase(input);
    if (node.op == &kAssign)
      known_values[node.inputs[0]] = rewriter[node.inputs[1]];
  });
}

}  // namespace tapeflow::internal
