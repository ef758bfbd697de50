#include "src/transforms/custom_gradient.h"

#include <algorithm>

#include "gradients/families.h"
#include "src/core/fail.h"
#include "src/core/schema.h"

namespace tapeflow::internal {
namespace {

void CallUsersPullback(const ForwardOperation& op, absl::Span<Tensor> dy,
                       absl::Span<Tensor> dx) {
  const CustomRule& rule = CustomRuleIn(op.attributes());
  std::vector<Tensor> inputs;
  for (int i = 0; i < op.num_inputs(); ++i) {
    // The body ran on detached arguments, so only a capture can lead here.
    if (static_cast<size_t>(i) >= rule.num_arguments && op.wants(i)) {
      FailWith(ErrorCode::kFailedPrecondition, op.name(),
               "the function captured a tensor that is being differentiated, "
               "and its pullback has no gradient for that. Pass it as an "
               "argument, or capture StopGradient of it");
    }
    inputs.push_back(op.input(i));
  }
  std::vector<Tensor> y;
  for (int i = 0; i < op.num_outputs(); ++i) {
    y.push_back(op.output(i));
    dy[i] = OrZeros(dy[i], op.output_type(i));
  }
  const Leaves all = inputs;
  const std::vector<Tensor> gradients =
      rule.pull({.x = all.first(rule.num_arguments),
                 .effects = all.subspan(rule.num_arguments + y.size()),
                 .y = y,
                 .dy = dy});
  std::copy(gradients.begin(), gradients.end(), dx.begin());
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
