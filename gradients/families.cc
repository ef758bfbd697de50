#include "gradients/families.h"

#include "src/core/level.h"
#include "src/tape/reach.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {

Rule MakeRule(Reads reads, FirstGradient gradient) {
  return {
      .backward = [gradient](
                      const ForwardOperation& op, absl::Span<Tensor> dy,
                      absl::Span<Tensor> dx) { dx[0] = gradient(op, dy[0]); },
      .reads = {reads}};
}

Rule MakeRule(std::array<Reads, 3> reads, EachGradient gradient) {
  return {.backward =
              [gradient](const ForwardOperation& op, absl::Span<Tensor> dy,
                         absl::Span<Tensor> dx) {
                for (int i = 0; i < op.num_inputs(); ++i) {
                  if (op.wants(i)) dx[i] = gradient(op, dy[0], i);
                }
              },
          .reads = reads};
}

Rule WithMasking(Masking masking, Rule rule) {
  rule.masking = masking;
  return rule;
}

Tensor Cusp(const Tensor& singular, const Tensor& tangent) {
  const Tensor is_cusp = singular && tangent == 0;
  return Where(is_cusp, Sqrt(Where(is_cusp, tangent, 1)), 0);
}

bool MayBeDifferentiated(const Tensor& x) {
  return thread_state.tracer != nullptr || IsDifferentiated(x);
}

InputList InputsOf(const ForwardOperation& op) {
  InputList inputs;
  for (int i = 0; i < op.num_inputs(); ++i) inputs.push_back(&op.input(i));
  return inputs;
}

GradOptions GradOptionsOf(const ForwardOperation& op) {
  return {.registry = &op.rules().registry()};
}

void AddBuiltInRules(RuleTable& rules) {
  AddAttentionRules(rules);
  AddCollectiveRules(rules);
  AddControlFlowRules(rules);
  AddConvolutionRules(rules);
  AddCumulativeRules(rules);
  AddCustomRules(rules);
  AddElementwiseRules(rules);
  AddIndexingRules(rules);
  AddLinalgRules(rules);
  AddMatMulRules(rules);
  AddNormalizationRules(rules);
  AddPlacementRules(rules);
  AddPoolingRules(rules);
  AddReductionRules(rules);
  AddShapeRules(rules);
  AddSoftmaxRules(rules);

  // A read is the identity, and a variable stores no derivative.
  rules.Add(
      "ReadVariable",
      {.backward = [](const ForwardOperation&, absl::Span<Tensor> dy,
                      absl::Span<Tensor> dx) { dx[0] = std::move(dy[0]); },
       .forward = [](const ForwardOperation&, absl::Span<const Tensor> dx,
                     absl::Span<Tensor> dy) { dy[0] = dx[0]; },
       .masking = Masking::kNone});
  rules.Add("StopGradient", {});
}

}  // namespace tapeflow::internal
