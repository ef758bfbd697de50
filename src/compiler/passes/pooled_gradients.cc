#include <algorithm>
#include <vector>

#include "src/compiler/passes.h"
#include "src/compiler/passes/rewriter.h"
#include "src/core/schema.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/nn/pooling.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal {
namespace {

bool IsPool(const Node* node, PoolOp op) {
  return node != nullptr && node->op == &kPoolingOps[op];
}

class PooledGradientPass {
 public:
  explicit PooledGradientPass(const Graph& graph)
      : rewriter_(graph), puts_(graph.values.size()) {}

  Graph Run() {
    return rewriter_.Run([&](const Node& node) {
      if (IsPool(&node, kPoolPut)) NotePut(node);
      if (!MoveChainRule(node) && !MoveSum(node)) rewriter_.Copy(node);
    });
  }

 private:
  // Describes a value that is zero but for the entries of `pooled`, which the
  // node `put` has put at the places that the node `choose` chose.
  struct Put {
    Tensor pooled;
    const Node* put = nullptr;
    const Node* choose = nullptr;
  };

  void NotePut(const Node& put) {
    const Node* choose = rewriter_.producer(put.inputs[1]);
    if (!IsPool(choose, kPoolChoose)) return;
    const auto ours = AttributesOf<PoolSettings>(put);
    const auto theirs = AttributesOf<PoolSettings>(*choose);
    if (rewriter_.shape(choose->inputs[0]) == rewriter_.shape(put.outputs[0]) &&
        ours.window == theirs.window && ours.strides == theirs.strides &&
        ours.padding == theirs.padding) {
      puts_[put.outputs[0]] = {rewriter_[put.inputs[0]], &put, choose};
    }
  }

  // Overlapping windows add their gradients, and only a factor of 0 or 1 can be
  // taken into a sum without changing where ∞ and NaN appear.
  static bool Distributes(const Node& node, const Put& put) {
    const PoolSettings settings = FromList<PoolSettings>(put.put->attributes);
    return std::ranges::equal(settings.window, settings.strides,
                              std::less_equal()) ||
           (node.op == &kScaleByPartial &&
            AttributesOf<PartialAttributes>(node).formula ==
                formula::ElementwiseOps::IndexOf<formula::Relu>());
  }

  // The entries of `value` at the chosen places.
  Tensor Chosen(ValueId value, const Node& choose) {
    const Tensor& whole = rewriter_[value];
    if (whole.rank() == 0) return whole;
    if (value == choose.inputs[0])
      return Apply(kPoolingOps[kPoolMax], {&whole}, choose.attributes);
    return Apply(kPoolingOps[kPoolTake],
                 {&whole, &rewriter_[choose.outputs[0]]}, choose.attributes);
  }

  bool MoveChainRule(const Node& node) {
    if (node.op != &kScaleByPartial && !Is<formula::ChainMul>(node))
      return false;
    Put put = puts_[node.inputs[0]];
    const auto fits = [&](ValueId input) {
      return rewriter_.shape(input).empty() ||
             rewriter_.shape(input) == rewriter_.shape(node.inputs[0]);
    };
    if (put.put == nullptr || !rewriter_.has_one_use(node.inputs[0]) ||
        !std::ranges::all_of(node.inputs, fits) || !Distributes(node, put))
      return false;
    TensorList inputs = {put.pooled};
    for (size_t i = 1; i < node.inputs.size(); ++i)
      inputs.push_back(Chosen(node.inputs[i], *put.choose));
    put.pooled = Apply(*node.op, Borrow(inputs), node.attributes);
    rewriter_[node.outputs[0]] =
        Apply(*put.put->op, {&put.pooled, &rewriter_[put.put->inputs[1]]},
              put.put->attributes);
    puts_[node.outputs[0]] = put;
    return true;
  }

  bool MoveSum(const Node& node) {
    if (node.op != &kSum) return false;
    const Put& put = puts_[node.inputs[0]];
    if (put.put == nullptr) return false;
    for (int64_t axis = 1; axis + 1 < put.pooled.rank(); ++axis) {
      if (std::ranges::count(AttributesOf<ReduceAttributes>(node).axes, axis) ==
          0)
        return false;
    }
    rewriter_[node.outputs[0]] =
        Apply(*node.op, {&put.pooled}, node.attributes);
    return true;
  }

  Rewriter rewriter_;
  std::vector<Put> puts_;
};

}  // namespace

Graph KeepGradientsPooled(const Graph& graph) {
  return PooledGradientPass(graph).Run();
}

}  // namespace tapeflow::internal
