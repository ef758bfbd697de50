#include <algorithm>
#include <map>
#include <utility>

#include "src/compiler/passes.h"
#include "src/compiler/passes/rewriter.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/hash_map.h"
#include "src/core/variable_handle.h"
#include "src/graph/tracer.h"
#include "src/ops/collective/component_number.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

// A partial that is a few instructions of the target is better in pieces:
// they stay in registers, and other partials may share them.
bool FusesBetterExpanded(const Node& node, const CompilerTarget& target) {
  constexpr size_t kMaxPieces = 4;
  const Graph expansion =
      TraceGraph(std::vector<Graph::Value>(node.inputs.size()),
                 [&](absl::Span<const Tensor> inputs) {
                   std::vector<Tensor> outputs(1);
                   node.op->expand({*node.op, Borrow(inputs), node.attributes,
                                    absl::MakeSpan(outputs)});
                   return outputs;
                 });
  return expansion.nodes.size() <= kMaxPieces &&
         std::ranges::all_of(expansion.nodes, [&](const Node& piece) {
           return target.has_instruction(*piece.op);
         });
}

// Whether the node sums a map of narrow integers. If the cast that widens them
// is an op of its own, the sum joins the map's region and neither is stored.
bool SumsNarrowMap(const Rewriter& rewriter, const Node& node) {
  if (node.op != &kSum) return false;
  const Node* producer = rewriter.producer(node.inputs[0]);
  const DType dtype = rewriter.type(node.inputs[0]).dtype;
  return producer != nullptr && IsMap(*producer) &&
         AccumulatedDType(dtype) != dtype &&
         FusedAxesOf(node, rewriter.shape(node.inputs[0])).has_value();
}

}  // namespace

Graph Lower(const Graph& graph, const CompilerTarget& target) {
  Rewriter rewriter(graph);
  std::map<std::pair<int64_t, int64_t>, bool> expands;
  HashMap<ValueId, Tensor> known_values;
  return rewriter.Run([&](const Node& node) {
    if (node.op->only_for_gradients) return rewriter.Copy(node, node.op->run);
    if (node.op == &kScaleByPartial) {
      const auto partial = AttributesOf<PartialAttributes>(node);
      const auto [entry, is_new] =
          expands.try_emplace({partial.formula, partial.operand});
      if (is_new) entry->second = FusesBetterExpanded(node, target);
      if (entry->second) return rewriter.Copy(node, node.op->expand);
    }
    if (SumsNarrowMap(rewriter, node)) {
      const Tensor wide = WidenIntegers(rewriter[node.inputs[0]]);
      rewriter[node.outputs[0]] = Apply(*node.op, {&wide}, node.attributes);
      return;
    }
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
