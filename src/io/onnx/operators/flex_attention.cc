// Attention whose scores and probabilities pass through graphs of the model's.

#include <cmath>
#include <cstdint>
#include <vector>

#include "src/io/onnx/operator.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/softmax.h"

namespace tapeflow::internal::onnx {
namespace {

Tensor ModifiedByGraph(const Node& node, const char* name, const Tensor& x) {
  if (!node.Has(name)) return x;
  const std::vector<Value> results = node.RunGraph(name, {Value(x)});
  if (results.size() != 1 || !results[0].tensor.defined() ||
      results[0].tensor.type() != x.type())
    node.Reject(name, " must give one tensor of type ", x.type());
  return results[0].tensor;
}

// The inputs are [batch, heads, length, depth].
void RunFlexAttention(Node& node) {
  const Tensor& query = node.Input(0);
  const Tensor& key = node.Input(1);
  const Tensor& value = node.Input(2);
  if (query.rank() != 4 || key.rank() != 4 || value.rank() != 4 ||
      key.shape()[1] == 0 || query.shape()[1] % key.shape()[1] != 0 ||
      value.shape()[1] != key.shape()[1]) {
    node.Reject(
        "needs 4 axes, and heads of keys that divide those of queries, got ",
        query.shape(), ", ", key.shape(), " and ", value.shape());
  }
  const DType dtype = DTypeOf(node.Type(
      "softmax_precision", ElementTypeOf(ComputedDTypeOf(query.dtype()))));
  const int64_t batch = query.shape()[0], heads = query.shape()[1];
  const int64_t length = query.shape()[2], key_heads = key.shape()[1];
  // x times `matrices`, of which each serves a run of consecutive heads.
  const auto by_group = [&](const Tensor& x, const Tensor& matrices) {
    const Tensor grouped = Reshape(
        x, {batch, key_heads, heads / key_heads * length, x.shape()[3]});
    return Reshape(MatMul(grouped, Cast(matrices, dtype)),
                   {batch, heads, length, matrices.shape()[3]});
  };
  const double scale = node.Float("scale", 1 / std::sqrt(query.shape()[3]));
  const Tensor scores =
      by_group(Cast(query, dtype) * scale, SwapAxes(key, 2, 3));
  const Tensor weights = ModifiedByGraph(
      node, "prob_mod", Softmax(ModifiedByGraph(node, "score_mod", scores)));
  node.Output(Cast(by_group(weights, value), value.dtype()));
}

constexpr Operator kFlexAttentionOperators[] = {
    {"ai.onnx.preview.FlexAttention", 1, RunFlexAttention, "Q K V",
     "scale score_mod prob_mod softmax_precision=1|10|11|16"},
};

}  // namespace

Operators FlexAttentionOperators() { return kFlexAttentionOperators; }

}  // namespace tapeflow::internal::onnx
