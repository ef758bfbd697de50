#include "gradients/math/special.h"

#include <optional>

#include "gradients/families.h"
#include "src/core/read.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/math/special.h"
#include "src/tape/reach.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/map.h"
#include "tapeflow/ops/rounding.h"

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

std::optional<formula::BetaIncMember> BetaIncMemberOf(
    const ForwardOperation& op) {
  if (&op.op() == &kBetaIncDerivative)
    return MemberOf(AttributesOf<BetaIncAttributes>(op));
  std::optional<formula::BetaIncMember> member;
  formula::CostlyOps::ForEach([&]<class Op>(Op) {
    if constexpr (requires { Op::kMember; }) {
      if (&op.op() == &DefOf<Op>()) member = Op::kMember;
    }
  });
  return member;
}

// Where x is at `end`, and the op starts there as a `power` whose slope is not
// finite. A derivative by that power brings a factor of log x.
Tensor StartsSteeply(const Tensor& x, double end, const Tensor& power,
                     const Operand& times_by_power) {
  const Tensor is_steep =
      power > 0 && power <= 1 && Less(power - 1, times_by_power);
  if (HasValues(is_steep) && !HoldsAnywhere(is_steep)) return {};
  return is_steep && x == end;
}

}  // namespace

// Each derivative by x lowers the power by one.
Tensor IsSingularEnd(const ForwardOperation& op, int /*output*/) {
  if (!op.wants(0)) return {};
  const Tensor& x = op.input(0);
  if (const auto member = BetaIncMemberOf(op)) {
    Tensor mask = StartsSteeply(x, 0, op.input(1) - member->by_x, member->by_a);
    Unite(mask, StartsSteeply(x, 1, op.input(2) - member->by_x, member->by_b));
    return mask;
  }
  const Tensor by_x = Fmod(op.input(2), formula::kOrderBase);
  return StartsSteeply(x, 0, Abs(op.input(1)) - by_x, op.input(2) - by_x);
}

void AddSpecialRules(RuleTable& rules) {
  Rule rule = MakeRule(kEachReadsInputs, BetaIncDerivativeGradient);
  rule.singular = IsSingularEnd;
  rules.Add(kBetaIncDerivative, rule);
}

}  // namespace tapeflow::internal
