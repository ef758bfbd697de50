#include "tapeflow/ops/cumulative.h"

#include "gradients/families.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {
namespace {

Tensor CumSumGradient(const ForwardOperation& op, const Tensor& g) {
  const auto [axis, reverse] = AttributesOf<CumulativeAttributes>(op);
  return CumSum(g, axis, {.reverse = !reverse});
}

// In y[i] = b[i] + a[i] y[i - 1], the whole adjoint of y[i] obeys the
// recurrence s[i] = g[i] + a[i + 1] s[i + 1], which runs the other way.
Tensor WholeAdjoint(const ForwardOperation& op, const Tensor& a,
                    const Tensor& g) {
  const auto [axis, reverse] = AttributesOf<CumulativeAttributes>(op);
  const Tensor next = Shift(a, axis, !reverse, 0);
  return Apply(kLinearRecurrence, {&g, &next}, {axis, !reverse});
}

// y[i - 1], with `initial` before the first.
Tensor PreviousOutput(const ForwardOperation& op, int initial) {
  const auto [axis, reverse] = AttributesOf<CumulativeAttributes>(op);
  return Shift(op.output(), axis, reverse, initial);
}

// y[i] = x[i] y[i - 1], so dx[i] = s[i] y[i - 1]. Nothing is divided by x.
Tensor CumProdGradient(const ForwardOperation& op, const Tensor& g) {
  return ChainMul(WholeAdjoint(op, op.input(0), g), PreviousOutput(op, 1));
}

void LinearRecurrenceGradient(const ForwardOperation& op, Adjoints dy,
                              Adjoints dx) {
  dx[0] = WholeAdjoint(op, op.input(1), dy[0]);
  if (op.wants(1)) dx[1] = ChainMul(dx[0], PreviousOutput(op, 0));
}

}  // namespace

void AddCumulativeRules(RuleTable& rules) {
  rules.Add(kCumSum, MakeRule(kReadsNothing, CumSumGradient, Masking::kNone));
  rules.Add(kCumProd, MakeRule(ReadsInput(0) | kReadsOutputs, CumProdGradient));
  rules.Add(kLinearRecurrence,
            {.backward = LinearRecurrenceGradient,
             .reads = {ReadsInput(1), ReadsInput(1) | kReadsOutputs}});
}

}  // namespace tapeflow::internal
