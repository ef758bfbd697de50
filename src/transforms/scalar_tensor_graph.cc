// A path through a function of scalars as a graph of tensor ops, which can be
// printed, saved and exported. A node is a tensor of rank 0, or a vector of its
// lanes.

#include <algorithm>
#include <memory>
#include <vector>

#include "src/core/fail.h"
#include "src/graph/tracer.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/state/require.h"
#include "src/transforms/compiled_path.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/transforms/scalar_cache.h"

namespace tapeflow::internal {
namespace {

using symbolic::Id;

class TensorReplay {
 public:
  TensorReplay(const symbolic::RecordedPath& path,
               const std::vector<ArrayLayout>& layouts,
               absl::Span<const Tensor> arrays)
      : path_(path), graph_(path.graph), tensors_(graph_.size()) {
    std::vector<Id> roots = path.outputs;
    for (const symbolic::PathGuard& guard : path.guards)
      roots.push_back(guard.holds);
    const std::vector<char> is_live = FindLive(graph_, roots);
    bool has_rule = false;
    for (Id id = 0; id < graph_.size(); ++id)
      has_rule = has_rule ||
                 (is_live[id] != 0 && graph_[id].op == symbolic::kRuleOutputOp);
    for (size_t i = 0; i < layouts.size(); ++i)
      AddArray(layouts[i], arrays[i], has_rule);
    for (Id id = 0; id < graph_.size(); ++id) {
      if (is_live[id] != 0 && graph_[id].op != symbolic::kInputOp)
        tensors_[id] = Compute(id);
    }
  }

  // The compiler keeps a check only if something uses its result, so the
  // outputs are multiplied by a 1 that has passed them all.
  std::vector<Tensor> Outputs(const std::vector<ArrayLayout>& layouts) {
    Tensor one = Scalar(1.0);
    for (const symbolic::PathGuard& guard : path_.guards) {
      one = Require("Trace", one, Lanes(guard.holds),
                    "inputs that pass the guard of " + guard.Text(false) +
                        " as those traced did");
    }
    std::vector<Tensor> outputs;
    for (const auto& [shape, positions] : layouts) {
      std::vector<Id> ids;
      for (const int64_t position : positions)
        ids.push_back(path_.outputs[position]);
      const Tensor array = Reshape(Gathered(ids), shape);
      outputs.push_back(path_.guards.empty() ? array : array * one);
    }
    return outputs;
  }

 private:
  // Where a node's value lies in a vector.
  struct Element {
    Tensor vector;
    int64_t index = 0;
  };

  // The graph has lost its custom gradients, so it must refuse to be
  // differentiated, and Require has no derivative.
  void AddArray(const ArrayLayout& layout, const Tensor& array, bool has_rule) {
    Tensor flat = Reshape(array, {-1});
    if (has_rule) {
      const Tensor always = BroadcastTo(Scalar(true), flat.shape());
      flat = Apply(kRequire, {&flat, &always}, {"Trace", "nothing"});
    }
    inputs_.resize(inputs_.size() + layout.positions.size());
    for (int64_t i = 0; i < std::ssize(layout.positions); ++i)
      inputs_[layout.positions[i]] = {flat, i};
  }

  Element ElementOf(Id id) const {
    const symbolic::ScalarNode& node = graph_[id];
    if (node.op == symbolic::kInputOp) return inputs_[node.operands[0]];
    if (node.op == symbolic::kExtractOp)
      return {tensors_[node.operands[0]], node.operands[1]};
    return {};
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

  Tensor Compute(Id id) {
    const symbolic::ScalarNode& node = graph_[id];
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

  const symbolic::RecordedPath& path_;
  const symbolic::ScalarGraph& graph_;
  std::vector<Element> inputs_;
  std::vector<Tensor> tensors_;  // For each node.
};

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
        return TensorReplay(traced.recorded, inputs, arrays)
            .Outputs(outputs(traced.result.skeleton.get()));
      })));
}

}  // namespace tapeflow::internal
