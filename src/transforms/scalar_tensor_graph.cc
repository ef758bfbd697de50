// A path through a function of scalars as a graph of tensor ops, which can be
// printed, saved and exported. A node is a tensor of rank 0, or a vector of its
// lanes.

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "src/core/fail.h"
#include "src/graph/tracer.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/state/require.h"
#include "src/symbolic/simplify.h"
#include "src/transforms/compiled_path.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/transforms/control_flow.h"
#include "tapeflow/transforms/scalar_cache.h"

namespace tapeflow::internal {
namespace {

using symbolic::Id;
using symbolic::RecordedPath;
using symbolic::ScalarGraph;
using symbolic::ScalarNode;

// Where an input or a node's value lies in a vector.
struct Element {
  Tensor vector;
  int64_t index = 0;
};

// Applies the tensor op of each node that a root needs.
class TensorReplay {
 public:
  TensorReplay(const ScalarGraph& graph, std::span<const Id> roots,
               std::span<const Element> inputs)
      : graph_(graph), inputs_(inputs), tensors_(graph.size()) {
    const std::vector<char> is_live = FindLive(graph_, roots);
    for (Id id = 0; id < graph_.size(); ++id) {
      if (is_live[id] != 0 && graph_[id].op != symbolic::kInputOp)
        tensors_[id] = Compute(id);
    }
  }

  std::vector<Tensor> Arrays(std::span<const Id> outputs,
                             const std::vector<ArrayLayout>& layouts) {
    std::vector<Tensor> arrays;
    for (const auto& [shape, positions] : layouts) {
      std::vector<Id> ids;
      ids.reserve(positions.size());
      for (const int64_t position : positions) ids.push_back(outputs[position]);
      arrays.push_back(Reshape(Gathered(ids), shape));
    }
    return arrays;
  }

  // An element is sliced from its vector only if something computes with it.
  Tensor Lanes(Id id) {
    if (const auto [vector, i] = ElementOf(id);
        vector.defined() && !tensors_[id].defined())
      tensors_[id] = Reshape(Slice(vector, 0, i, i + 1), {});
    return tensors_[id];
  }

  // A vector of nodes that have one lane each.
  Tensor Gathered(std::span<const Id> ids) {
    if (std::ranges::all_of(ids,
                            [&](Id id) { return graph_.IsConstant(id); })) {
      std::vector<double> numbers;
      for (const Id id : ids) numbers.push_back(graph_[id].constant());
      return Constant(numbers);
    }
    const Tensor source = ElementOf(ids[0]).vector;
    std::vector<int64_t> indices;
    for (const Id id : ids) {
      const auto [vector, index] = ElementOf(id);
      if (!source.defined() || !vector.defined() ||
          &vector.handle() != &source.handle())
        break;
      indices.push_back(index);
    }
    if (indices.size() == ids.size()) return Gather(source, Constant(indices));
    std::vector<Tensor> elements;
    for (const Id id : ids) elements.push_back(Lanes(id));
    return Stack(elements);
  }

 private:
  Element ElementOf(Id id) const {
    const ScalarNode& node = graph_[id];
    if (node.op == symbolic::kInputOp) return inputs_[node.operands[0]];
    if (node.op == symbolic::kExtractOp)
      return {tensors_[node.operands[0]], node.operands[1]};
    return {};
  }

  Tensor Compute(Id id) {
    const ScalarNode& node = graph_[id];
    const auto operand = [&](int i) { return Lanes(node.operands[i]); };
    switch (node.op) {
      case symbolic::kConstantOp:
        return Scalar(node.constant());
      case symbolic::kStackOp:
        return Gathered(graph_.OperandsOf(id));
      case symbolic::kExtractOp:
        return {};
      case symbolic::kSumOp:
        return Sum(operand(0));
      case symbolic::kWhereOp:
        return Where(operand(0), operand(1), operand(2));
      case symbolic::kStopGradientOp:
        return StopGradient(operand(0));
      case symbolic::kWatchOp:
      case symbolic::kRuleOutputOp:
        return node.varies() ? BroadcastTo(operand(0), {node.lanes})
                             : operand(0);
      default:
        return node.arity == 1 ? ApplyFormula(node.op, operand(0))
               : node.arity == 2
                   ? ApplyFormula(node.op, operand(0), operand(1))
                   : ApplyFormula(node.op, operand(0), operand(1), operand(2));
    }
  }

  const ScalarGraph& graph_;
  std::span<const Element> inputs_;
  std::vector<Tensor> tensors_;  // For each node.
};

std::vector<Id> RootsOf(const RecordedPath& path) {
  std::vector<Id> roots = path.outputs;
  for (const symbolic::PathGuard& guard : path.guards)
    roots.push_back(guard.holds);
  return roots;
}

// The sum of `weigh(node)` over the nodes that a root needs.
template <class Weigh>
int64_t SumOverLive(const ScalarGraph& graph, std::span<const Id> roots,
                    Weigh weigh) {
  const std::vector<char> is_live = FindLive(graph, roots);
  int64_t sum = 0;
  for (Id id = 0; id < graph.size(); ++id)
    sum += is_live[id] != 0 ? weigh(graph[id]) : 0;
  return sum;
}

// The graph loses its custom gradients, so then it must refuse to be
// differentiated, and Require has no derivative.
std::vector<Element> ElementsOfInputs(const RecordedPath& path,
                                      const std::vector<ArrayLayout>& layouts,
                                      absl::Span<const Tensor> arrays) {
  const bool has_rule =
      SumOverLive(path.graph, RootsOf(path), [](const ScalarNode& node) {
        return node.op == symbolic::kRuleOutputOp ? 1 : 0;
      }) != 0;
  std::vector<Element> inputs;
  for (size_t i = 0; i < layouts.size(); ++i) {
    Tensor flat = Reshape(arrays[i], {-1});
    if (has_rule) {
      const Tensor always = BroadcastTo(Scalar(true), flat.shape());
      flat = Apply(kRequire, {&flat, &always}, {"Trace", "nothing"});
    }
    const auto& positions = layouts[i].positions;
    inputs.resize(inputs.size() + positions.size());
    for (int64_t j = 0; j < std::ssize(positions); ++j)
      inputs[positions[j]] = {flat, j};
  }
  return inputs;
}

// The compiler keeps a check only if something uses its result, so the outputs
// are multiplied by a 1 that has passed them all.
std::vector<Tensor> ReplayExactly(const RecordedPath& path,
                                  std::span<const Element> inputs,
                                  const std::vector<ArrayLayout>& layouts) {
  TensorReplay replay(path.graph, RootsOf(path), inputs);
  std::vector<Tensor> arrays = replay.Arrays(path.outputs, layouts);
  if (path.guards.empty()) return arrays;
  Tensor one = Scalar(1.0);
  for (const symbolic::PathGuard& guard : path.guards) {
    const Tensor holds = replay.Lanes(guard.holds);
    one = one * Require("Trace", Cast(holds, DType::kFloat64), holds,
                        "1, as when it was traced, from the guard of " +
                            guard.Text(false));
  }
  for (Tensor& array : arrays) array = array * one;
  return arrays;
}

// Speculation keeps the exact code too, so it must save enough to be worth a
// longer graph. A product under the zero rule also compares and selects.
bool PaysToSpeculate(const RecordedPath& path,
                     const symbolic::SimplifiedPath& speculative) {
  constexpr int64_t kLeastSaving = 500;
  const auto cost = [](const ScalarNode& node) {
    return node.is<formula::ChainMul>() ? 3 : 1;
  };
  const int64_t exact = SumOverLive(path.graph, RootsOf(path), cost);
  return exact - SumOverLive(speculative.graph, speculative.outputs, cost) >=
         std::max(kLeastSaving, exact / 4);
}

// As a compiled path does, it runs the exact code only if it must.
std::vector<Tensor> Replay(const RecordedPath& path,
                           std::span<const Element> inputs,
                           const std::vector<ArrayLayout>& layouts) {
  const auto exactly = [&] { return ReplayExactly(path, inputs, layouts); };
  const symbolic::SimplifiedPath speculative = symbolic::Simplify(
      path, {.speculates = true,
             .num_shared = static_cast<int32_t>(inputs.size()),
             .keeps_stop_gradients = true});
  if (!PaysToSpeculate(path, speculative)) return exactly();
  const std::span<const Id> outputs = speculative.outputs;
  TensorReplay replay(speculative.graph, outputs, inputs);
  const std::vector<Tensor> arrays = replay.Arrays(outputs, layouts);
  const std::span<const Id> checks = outputs.subspan(path.outputs.size());
  Tensor is_right =
      replay.Lanes(checks[0]) == static_cast<double>(path.guards.size());
  is_right = LogicalAnd(is_right, All(IsFinite(replay.Gathered(checks))));
  for (const Tensor& array : arrays)
    is_right = LogicalAnd(is_right, All(IsFinite(array)));
  return Cond(is_right, [&] { return std::vector<Tensor>(arrays); }, exactly);
}

}  // namespace

TracedGraph GraphOfCall(const ScalarCall& call,
                        const std::vector<ArrayLayout>& inputs,
                        std::vector<ArrayLayout> (*outputs)(const void*)) {
  const TracedPath traced(call, 0, {});
  if (!traced.recorded.abandoned.empty()) {
    FailWith(ErrorCode::kFailedPrecondition, "GraphFor",
             "the function has no graph, because ", traced.recorded.abandoned,
             traced.recorded.abandoned_at.Text(true));
  }
  std::vector<Graph::Value> types;
  types.reserve(inputs.size());
  for (const ArrayLayout& input : inputs)
    types.push_back({{DType::kFloat64, Shape(input.shape)}});
  return TracedGraph(std::make_shared<const Graph>(
      TraceGraph(types, [&](absl::Span<const Tensor> arrays) {
        return Replay(traced.recorded,
                      ElementsOfInputs(traced.recorded, inputs, arrays),
                      outputs(traced.result.skeleton.get()));
      })));
}

}  // namespace tapeflow::internal
