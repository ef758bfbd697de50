#include "src/transforms/custom_gradient.h"

#include <algorithm>

#include "gradients/families.h"
#include "src/core/fail.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

void CallUsersPullback(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  const CustomRule& rule = CustomRuleIn(op.attributes());
  for (int i = static_cast<int>(rule.num_arguments); i < op.num_inputs(); ++i) {
    // The body ran on detached arguments, so only a capture can lead here.
    if (op.wants(i)) {
      FailWith(ErrorCode::kFailedPrecondition, op.name(),
               "the function captured a tensor that is being differentiated, "
               "and its pullback has no gradient for that. Pass it as an "
               "argument, or capture StopGradient of it");
    }
  }
  const Tensors inputs = Copy(InputsOf(op));
  std::vector<Tensor> y;
  for (int i = 0; i < op.num_outputs(); ++i) {
    y.push_back(op.output(i));
    dy[i] = OrZeros(dy[i], op.output_type(i));
  }
  const Leaves all = inputs;
  std::ranges::move(
      rule.pull({.x = all.first(rule.num_arguments),
                 .effects = all.subspan(rule.num_arguments + y.size()),
                 .y = y,
                 .dy = dy}),
      dx.begin());
}

}  // namespace

void AddCustomRules(RuleTable& rules) {
  constexpr Reads kAll = kReadsInputs | kReadsOutputs;
  rules.Add(kCustomGradient, {.backward = CallUsersPullback,
                              .reads = {kAll, kAll, kAll},
                              .by_user = true,
                              .masking = Masking::kWeighs});
  rules.Add(kDetach, {});
}

}  // namespace tapeflow::internal
