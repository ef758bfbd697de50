#include "tapeflow/ops/softmax.h"

#include "gradients/families.h"
#include "src/ops/primitives.h"
#include "src/ops/reduce/log_softmax_at.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

Tensor RowSum(const Tensor& x) { return Sum(x, {-1}, {.keep_dims = true}); }

// The Jacobian is diag(p) - p pᵀ.
Tensor SoftmaxGradient(const ForwardOperation& op, const Tensor& g) {
  const Tensor& p = op.output();
  return ChainMul(p, g - RowSum(ChainMul(p, g)));
}

// The Jacobian is I - 1 pᵀ. A fully masked row, in which p is all 0, is
// constant.
Tensor LogSoftmaxGradient(const ForwardOperation& op, const Tensor& g) {
  Tensor p = Exp(op.output());
  const Tensor masked = RowSum(p) == 0;
  return Where(masked, 0, g - ChainMul(std::move(p), RowSum(g)));
}

Tensor LogSoftmaxAtGradient(const ForwardOperation& op, const Tensor& g) {
  return Apply(kLogSoftmaxAtGradient, {&op.input(0), &op.input(1), &g});
}

// Softmax anew: exp(x - y) would lose the log of the sum when x is large.
Tensor LogSumExpGradient(const ForwardOperation& op, const Tensor& g) {
  return ChainMul(Reshape(g, KeptDims(op.input_type(0).shape, {g.rank()})),
                  Softmax(op.input(0)));
}

}  // namespace

void AddSoftmaxRules(RuleTable& rules) {
  rules.Add(kSoftmax,
            MakeRule(kReadsOutputs, SoftmaxGradient, Masking::kWeighs));
  rules.Add(kLogSoftmax,
            MakeRule(kReadsOutputs, LogSoftmaxGradient, Masking::kWeighs));
  rules.Add(kLogSoftmaxAt,
            MakeRule(kReadsInputs, LogSoftmaxAtGradient, Masking::kWeighs));
  rules.Add(kLogSumExp,
            MakeRule(ReadsInput(0), LogSumExpGradient, Masking::kWeighs));
}

}  // namespace tapeflow::internal
