#include "src/ops/math/special.h"

#include "gradients/families.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/map.h"

namespace tapeflow::internal {
namespace {

// The slope of a derivative is the next one.
Tensor BetaIncDerivativeGradient(const ForwardOperation& op, const Tensor& g,
                                 int i) {
  auto member = MemberOf(AttributesOf<BetaIncAttributes>(op));
  ++(i == 0 ? member.by_x : i == 1 ? member.by_a : member.by_b);
  return ChainMul(
      g, ApplyBetaIncDerivative(member, op.input(0), op.input(1), op.input(2)));
}

}  // namespace

void AddSpecialRules(RuleTable& rules) {
  rules.Add(kBetaIncDerivative,
            MakeRule(kEachReadsInputs, BetaIncDerivativeGradient));
}

}  // namespace tapeflow::internal
