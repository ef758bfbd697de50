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

}  // namespace tapeflow::internal
