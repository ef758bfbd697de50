// A batch times one matrix is a single product of rank 2, and a reshape gives
// the result its batch axes back. That reshape would keep the ops after it from
// becoming the product's epilogue.

#include <algorithm>
#include <vector>

#include "src/compiler/passes.h"
#include "src/compiler/rewriter.h"
#include "src/compiler/tile_program.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

Dims AsRows(const Shape& shape) {
  return {shape.num_elements() / shape[-1], shape[-1]};
}

// Whether an operand is the same for all rows of `shape`, or has its own for
// each.
bool BroadcastsByRows(const Shape& operand, const Shape& shape) {
  if (operand.empty()) return true;
  const int64_t rows = AsRows(operand)[0];
  return rows == 1 || rows == AsRows(shape)[0];
}

// The axes of a matrix of rows that `axes` of a tensor of `rank` stand for, or
// none.
Dims AxesOfRows(const Dims& axes, int64_t rank) {
  if (std::ssize(axes) == rank) return Dims{0, 1};
  if (axes == Dims{rank - 1}) return Dims{1};
  if (std::ssize(axes) == rank - 1 && axes.back() == rank - 2) return Dims{0};
  return {};
}

class Flattener {
 public:
  explicit Flattener(const Graph& graph)
      : rewriter_(graph),
        is_flat_(graph.nodes.size()),
        unshaped_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      if (RestoresBatchAxes(node)) MarkMapsAround(node.outputs[0]);
    }
  }

  bool has_work() const { return std::ranges::count(is_flat_, true) > 0; }

  Graph Run() {
    NodeId id = 0;
    return rewriter_.Run([&](const Node& node) {
      const bool is_flat = is_flat_[id++];
      if (!is_flat && node.op != Known().reshape) return rewriter_.Copy(node);
      const ValueId output = node.outputs[0];
      unshaped_[output] = is_flat ? OnRows(node) : Unshaped(node.inputs[0]);
      rewriter_[output] = Reshape(unshaped_[output], rewriter_.shape(output));
    });
  }

 private:
  const Node& NodeAt(NodeId id) const { return rewriter_.graph().nodes[id]; }

  bool RestoresBatchAxes(const Node& node) const {
    if (node.op != Known().reshape) return false;
    const Node* product = rewriter_.producer(node.inputs[0]);
    const TensorType& type = rewriter_.type(node.inputs[0]);
    const Shape& shape = rewriter_.shape(node.outputs[0]);
    return product != nullptr && IsProduct(*product) &&
           rewriter_.has_one_use(node.inputs[0]) &&
           FusedProductRows(type, rewriter_.type(product->inputs[1])) > 0 &&
           shape.size() > 2 && shape[-1] == type.shape[1];
  }

  bool IsFusedReduction(const Node& node) const {
    return FusedAxesOf(node, rewriter_.shape(node.inputs[0])).has_value();
  }

  // A map of `shape` that would fuse with as much as it does now.
  bool CanFlatten(const Node& node, const Shape& shape) const {
    if (!IsMap(node) || rewriter_.shape(node.outputs[0]) != shape) return false;
    const auto fits = [&](ValueId input) {
      return BroadcastsByRows(rewriter_.shape(input), shape);
    };
    const auto loses_fusion = [&](NodeId user) {
      return IsFusedReduction(NodeAt(user)) &&
             AxesOfRows(std::get<Dims>(NodeAt(user).attributes[0]),
                        std::ssize(shape))
                 .empty();
    };
    return std::ranges::all_of(node.inputs, fits) &&
           std::ranges::none_of(rewriter_.users(node.outputs[0]), loses_fusion);
  }

  // All that are linked to `seed` go together, so that no region is cut in two.
  void MarkMapsAround(ValueId seed) {
    const Shape& shape = rewriter_.shape(seed);
    std::vector<NodeId> pending(rewriter_.users(seed).begin(),
                                rewriter_.users(seed).end());
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (id == kNoNode || is_flat_[id] || !CanFlatten(NodeAt(id), shape))
        continue;
      is_flat_[id] = true;
      for (const ValueId input : NodeAt(id).inputs)
        pending.push_back(rewriter_.producer_id(input));
      for (const NodeId user : rewriter_.users(NodeAt(id).outputs[0])) {
        if (IsFusedReduction(NodeAt(user))) {
          is_flat_[user] = true;
        } else {
          pending.push_back(user);
        }
      }
    }
  }

  // The elements of a value, as they were before any reshape.
  const Tensor& Unshaped(ValueId value) {
    return unshaped_[value].defined() ? unshaped_[value] : rewriter_[value];
  }

  Tensor OnRows(const Node& node) {
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs) {
      const Shape& shape = rewriter_.shape(input);
      inputs.push_back(shape.size() < 2
                           ? rewriter_[input]
                           : Reshape(Unshaped(input), AsRows(shape)));
    }
    auto attributes = node.attributes;
    if (!IsMap(node)) {
      attributes[0] = AxesOfRows(std::get<Dims>(attributes[0]),
                                 std::ssize(rewriter_.shape(node.inputs[0])));
    }
    return Apply(*node.op, Borrow(inputs), attributes);
  }

  Rewriter rewriter_;
  std::vector<bool> is_flat_;
  std::vector<Tensor> unshaped_;
};

}  // namespace

void FlattenEpilogues(Graph& graph) {
  Flattener flattener(graph);
  if (flattener.has_work()) graph = flattener.Run();
}

}  // namespace tapeflow::internal
