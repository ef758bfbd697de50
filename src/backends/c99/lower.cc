#include "src/backends/c99/lower.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "src/compiler/passes.h"
#include "src/core/schema.h"
#include "src/core/variable_handle.h"
#include "src/graph/replay.h"
#include "src/graph/subgraph.h"
#include "src/ops/control/body_effects.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/normalization.h"
#include "src/ops/nn/taps.h"
#include "src/ops/reduce/log_softmax_at.h"
#include "src/transforms/flat.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/normalization.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal::c99 {
namespace {

bool RepeatsVariable(const OpCall& call) {
  std::set<const AbstractTensorHandle*> seen;
  return std::ranges::any_of(call.inputs, [&](const Tensor* input) {
    return input->handle().assignable() &&
           !seen.insert(&input->handle()).second;
  });
}

// The C for a product would take the bits of narrow operands for integers.
bool IsNarrowProduct(const OpCall& call) {
  return (&call.op == &kMatMul || &call.op == &kChainMatMul) &&
         (IsNarrow(call.input(0).dtype()) || IsNarrow(call.input(1).dtype()));
}

// Applies an op, or the simpler ones that it stands for.
void ApplyExpanded(const OpCall& call) {
  if (call.op.only_for_gradients) {
    call.op.run(call);
  } else if (call.op.control == Control::kCall) {
    SetOutputs(call, ReplayWith(BodyOf(call.attributes).graph(),
                                Copy(call.inputs), ApplyExpanded));
  } else if (HoldsEffects(call.op)) {
    RepeatsVariable(call) ? Reissue(call) : Apply(call);
  } else if (IsNarrowProduct(call)) {
    ExpandNarrow(call);
  } else if (&call.op == &kLogSoftmaxAt) {
    call.outputs[0] = ComposeLogSoftmaxAt(call.input(0), call.input(1));
  } else if (&call.op == &kNormalizeRows) {
    call.outputs[0] = ComposeNormalizeRows(call);
  } else if (&call.op == &kNormalizeGroups) {
    call.outputs[0] = ComposeNormalizeGroups(call);
  } else if (IsTapOp(call.op)) {
    call.outputs[0] = ComposeTapPart(call);
  } else {
    call.op.expand != nullptr ? call.op.expand(call) : Apply(call);
  }
}

// Replaces each read by the value that was last assigned. An op with bodies
// takes such values too, and gets a further output for each that it writes.
std::vector<ValueId> RemoveEffects(Graph& graph) {
  std::vector<ValueId> current(graph.values.size());
  std::iota(current.begin(), current.end(), 0);
  std::vector<bool> is_assigned(graph.values.size());
  std::vector<Graph::Node> kept;
  for (Graph::Node& node : graph.nodes) {
    // An expansion may have stopped a gradient.
    if (node.op == &kReadVariable || node.op == &kStopGradient) {
      current[node.outputs[0]] = current[node.inputs[0]];
    } else if (node.op == &kAssign) {
      current[node.inputs[0]] = current[node.inputs[1]];
      is_assigned[node.inputs[0]] = true;
    } else {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const ValueId input = node.inputs[i];
        node.inputs[i] = current[input];
        if (!HoldsEffects(*node.op) ||
            !WritesInput(*node.op, node.attributes, i))
          continue;
        current[input] = static_cast<ValueId>(graph.values.size());
        is_assigned[input] = true;
        node.outputs.push_back(current[input]);
        graph.values.push_back({graph.values[input].type});
      }
      kept.push_back(std::move(node));
    }
  }
  graph.nodes = std::move(kept);
  for (ValueId& id : graph.outputs) id = current[id];

  std::vector<ValueId> assigned;
  for (ValueId id = 0; id < std::ssize(is_assigned); ++id) {
    if (!is_assigned[id]) continue;
    assigned.push_back(id);
    graph.outputs.push_back(current[id]);
  }
  return assigned;
}

}  // namespace

PureGraph Lower(const Graph& graph) {
  const auto expand = [&](absl::Span<const Tensor> arguments) {
    return ReplayWith(graph, arguments, ApplyExpanded);
  };
  Graph expanded = TraceLike(graph, expand, Folding::kHarmless);
  std::vector<ValueId> assigned = RemoveEffects(expanded);
  // A captured variable that is assigned stays, even if nothing reads it.
  std::vector<Graph::Capture> captures = expanded.captures;
  RemoveDeadCode(expanded);
  expanded.captures = std::move(captures);
  constexpr CompilerTarget kTarget = {.has_kernel = nullptr};
  return {Fuse(expanded, {.min_cluster_size = 1}, kTarget),
          std::move(assigned)};
}

}  // namespace tapeflow::internal::c99
