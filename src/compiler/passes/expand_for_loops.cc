#include <algorithm>
#include <limits>

#include "src/compiler/loops/unrolling.h"
#include "src/compiler/passes.h"
#include "src/compiler/passes/rewriter.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/softmax.h"

namespace tapeflow::internal {
namespace {

constexpr int64_t kMaxShort = loops::Unrolling::kMaxShort;

// Whether a map makes the value, which then need never be stored.
bool ComesFromMap(const GraphIndex& index, ValueId value) {
  const Node* producer = index.producer(value);
  while (producer != nullptr && IsView(*producer))
    producer = index.producer(producer->inputs[0]);
  return producer != nullptr && IsMap(*producer);
}

// The kernel for products wins by using each element many times from
// registers, which it cannot do when a size is small.
bool IsBetterAsLoops(const GraphIndex& index, const Node& product) {
  constexpr int64_t kMaxNarrow = 4;
  constexpr int64_t kMaxSmallTerms = 1024;
  // Along a batch, loops save only the call that each product would cost.
  constexpr int64_t kMinBatch = 16;
  constexpr int64_t kMaxBatchedTerms = kMaxShort * kMaxShort * kMaxShort;
  const TensorType& type = index.type(product.outputs[0]);
  const int64_t rows = type.shape[-2];
  const int64_t columns = type.shape[-1];
  const int64_t inner =
      index.shape(product.inputs[0])[TransposesA(product) ? -2 : -1];
  if (!IsFloating(type.dtype) || type.shape.num_elements() == 0 || inner == 0 ||
      type.shape.size() > 5)
    return false;
  const int64_t narrower = std::min(rows, columns);
  if (inner <= (narrower <= kMaxShort ? kMaxShort : kMaxNarrow)) return true;
  const int64_t most_terms =
      type.shape.num_elements() / (rows * columns) >= kMinBatch
          ? kMaxBatchedTerms
          : (narrower == 1 ? 4 : 1) * kMaxSmallTerms;
  if (inner <= most_terms / (rows * columns)) return true;
  return narrower <= kMaxNarrow &&
         ComesFromMap(index, product.inputs[rows >= columns ? 0 : 1]);
}

// The sum over k of a[..., i, k, 1] b[..., 1, k, j]. Where k is the first axis
// of both, as in a weight's gradient, it stays first.
Tensor ProductAsSum(Rewriter& rewriter, const Node& product) {
  const auto operand = [&](int i, bool is_transposed, int64_t new_axis) {
    const Tensor& stored = rewriter[product.inputs[i]];
    const Tensor x = Cast(stored, ComputedDTypeOf(stored.dtype()));
    return ExpandDims(is_transposed ? MoveAxis(x, -1, -2) : x, new_axis);
  };
  const bool k_is_first = TransposesA(product) && !TransposesB(product);
  const Tensor a = operand(0, TransposesA(product) && !k_is_first, -1);
  const Tensor b = operand(1, TransposesB(product), k_is_first ? -2 : -3);
  return Cast(Sum(product.op == &kChainMatMul ? ChainMul(a, b) : a * b,
                  {k_is_first ? -3 : -2}),
              rewriter.type(product.outputs[0]).dtype);
}

// The kernels for softmax need long rows that lie in memory anyway.
bool IsSoftmaxForLoops(const GraphIndex& index, const Node& node) {
  constexpr int64_t kMaxSmall = 1024;
  if (node.op != &kSoftmax && node.op != &kLogSoftmax && node.op != &kLogSumExp)
    return false;
  const Shape& shape = index.shape(node.inputs[0]);
  const Node* producer = index.producer(node.inputs[0]);
  return shape.num_elements() > 0 &&
         (shape[-1] <= kMaxShort || shape.num_elements() <= kMaxSmall ||
          (producer != nullptr && producer->op == &kTranspose) ||
          ComesFromMap(index, node.inputs[0]));
}

// With m the maximum, all three come from x - m and Σ exp(x - m). +∞ is level
// with itself. The sum is under 1 only if all are -∞, where 1 gives the right
// results.
Tensor SoftmaxAlong(const OpDef& op, const Tensor& x, int64_t axis) {
  const Tensor peak = Max(x, {axis}, {.keep_dims = true});
  const Tensor level =
      Where(peak == -std::numeric_limits<double>::infinity(), peak, 0);
  const Tensor below = Where(x == peak, level, x - peak);
  const Tensor weights = Exp(below);
  const Tensor sum = Maximum(Sum(weights, {axis}, {.keep_dims = true}), 1);
  if (&op == &kSoftmax) return weights * (1 / sum);
  return &op == &kLogSoftmax ? below - Log(sum) : peak + Log(sum);
}

// A softmax along another axis than the last comes with a transpose, which the
// loops have no need of.
Tensor SoftmaxAsLoops(Rewriter& rewriter, const Node& node) {
  const Node* producer = rewriter.producer(node.inputs[0]);
  Tensor y;
  if (producer != nullptr && producer->op == &kTranspose) {
    const auto order = AttributesOf<TransposeAttributes>(*producer).permutation;
    y = Transpose(
        SoftmaxAlong(*node.op, rewriter[producer->inputs[0]], order.back()),
        order);
  } else {
    y = SoftmaxAlong(*node.op, rewriter[node.inputs[0]], -1);
  }
  return Reshape(y, rewriter.shape(node.outputs[0]));
}

}  // namespace

Graph ExpandForLoops(const Graph& graph, const CompilerTarget& target) {
  const bool compiles = target.loops == CompilerTarget::Loops::kCompiled;
  Rewriter rewriter(graph);
  return rewriter.Run([&](const Node& node) {
    if (node.op == &kScaleByPartial)
      return rewriter.Copy(node, node.op->expand);
    if (compiles && IsProduct(node) && IsBetterAsLoops(rewriter, node)) {
      rewriter[node.outputs[0]] = ProductAsSum(rewriter, node);
    } else if (compiles && IsSoftmaxForLoops(rewriter, node)) {
      rewriter[node.outputs[0]] = SoftmaxAsLoops(rewriter, node);
    } else if (node.op == &kSum && ComesFromMap(rewriter, node.inputs[0])) {
      // With its cast as an op, a sum of narrow integers joins their region.
      const Tensor wide = WidenIntegers(rewriter[node.inputs[0]]);
      rewriter[node.outputs[0]] = Apply(kSum, {&wide}, node.attributes);
    } else {
      rewriter.Copy(node);
    }
  });
}

}  // namespace tapeflow::internal
