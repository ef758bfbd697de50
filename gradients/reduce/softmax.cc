#include "tapeflow/ops/softmax.h"

#include "gradients/families.h"
#include "src/ops/primitives.h"
#include "src/ops/reduce/log_softmax_at.h"
#include "src/transforms/flat.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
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

// LogSoftmaxAt stands for a LogSoftmax and a Gather, so it follows the rules
// that a user has given those.
bool HasRulesOfParts(const ForwardOperation& op) {
  const auto is_replaced = [&](const OpDef& part) {
    return op.rules().Find(part) != RulesOf(nullptr).Find(part);
  };
  return is_replaced(kLogSoftmax) || is_replaced(kGather);
}

Tensors LogSoftmaxAtByParts(Leaves inputs) {
  return {ComposeLogSoftmaxAt(inputs[0], inputs[1])};
}

Tensor LogSoftmaxAtGradient(const ForwardOperation& op, const Tensor& g) {
  if (!HasRulesOfParts(op))
    return Apply(kLogSoftmaxAtGradient, {&op.input(0), &op.input(1), &g});
  return PullBack(LogSoftmaxAtByParts, Copy(InputsOf(op)),
                  {op.input(0), Tensor()}, {g}, GradOptionsOf(op))[0];
}

void LogSoftmaxAtTangent(const ForwardOperation& op, Leaves dx, Adjoints dy) {
  dy[0] = PushForward(LogSoftmaxAtByParts, Copy(InputsOf(op)), dx,
                      GradOptionsOf(op))
              .second[0];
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
  rules.Add(kLogSoftmaxAt, MakeRule(kReadsInputs, LogSoftmaxAtGradient,
                                    Masking::kWeighs, LogSoftmaxAtTangent));
  rules.Add(kLogSumExp,
            MakeRule(ReadsInput(0), LogSumExpGradient, Masking::kWeighs));
}

}  // namespace tapeflow::internal
