#include "tapeflow/ops/reduction.h"

#include "gradients/families.h"
#include "src/ops/share_among_ties.h"
#include "src/ops/shift.h"
#include "tapeflow/ops/cumulative.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {
namespace {

// `reduced`, which has the output's shape, ready to broadcast against the
// input.
Tensor Unreduce(const ForwardOperation& op, const Tensor& reduced) {
  if (reduced.rank() == 0) return reduced;
  return Reshape(reduced,
                 KeptDims(op.input_type(0).shape, op.attribute<Dims>("axes")));
}

Tensor SumGradient(const ForwardOperation& op, const Tensor& g) {
  return BroadcastTo(Unreduce(op, g), op.input_type(0).shape);
}

// The partial in an entry is the product of those before it and those after it.
Tensor ProdGradient(const ForwardOperation& op, const Tensor& g) {
  const auto& axes = op.attribute<Dims>("axes");
  const Tensor rows = MergeAxes(op.input(0), axes);
  const auto product_beside = [&](bool after) {
    return Shift(CumProd(rows, -1, {.reverse = after}), rows.rank() - 1, after,
                 1);
  };
  return ChainMul(Unreduce(op, g), UnmergeAxes(ChainMul(product_beside(false),
                                                        product_beside(true)),
                                               axes, op.input_type(0).shape));
}

template <bool kIsMax>
Tensor ExtremumGradient(const ForwardOperation& op, const Tensor& g) {
  return ShareAmongTies(Unreduce(op, g), op.input(0), Unreduce(op, op.output()),
                        op.attribute<Dims>("axes"), kIsMax);
}

// g x / ‖x‖ along the last axis. At 0 that is 0 times ∞, which the zero rule
// makes 0. The ∞ is kept, for it is what makes higher derivatives singular.
Tensor NormGradient(const ForwardOperation& op, const Tensor& g) {
  const Tensor& x = op.input(0);
  const Dims column = KeptDims(x.shape(), {g.rank()});
  const Tensor norm = Reshape(op.output(), column);
  const Tensor regular = norm != 0;
  return ChainMul(ChainMul(Reshape(g, column), 1 / Cast(regular, x.dtype())),
                  x / Where(regular, norm, 1));
}

}  // namespace

void AddReductionRules(RuleTable& rules) {
  rules.Add("Sum", MakeRule(kReadsNothing, SumGradient));
  rules.Add("Prod", MakeRule(ReadsInput(0), ProdGradient));
  rules.Add("Norm", MakeRule(ReadsInput(0) | kReadsOutputs, NormGradient));
  rules.Add("Max",
            MakeRule(ReadsInput(0) | kReadsOutputs, ExtremumGradient<true>));
  rules.Add("Min",
            MakeRule(ReadsInput(0) | kReadsOutputs, ExtremumGradient<false>));
}

}  // namespace tapeflow::internal
