#include "gradients/families.h"

#include <utility>

#include "src/core/level.h"
#include "src/tape/reach.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {

Rule MakeRule(Reads reads, FirstGradient gradient, Masking masking,
              decltype(Rule::forward) forward) {
  const auto backward = [gradient](const auto& op, Adjoints dy, Adjoints dx) {
    dx[0] = gradient(op, dy[0]);
  };
  return {.backward = backward,
          .reads = {reads},
          .forward = std::move(forward),
          .masking = masking};
}

Rule MakeRule(std::array<Reads, 3> reads, EachGradient gradient,
              Masking masking) {
  const auto backward = [gradient](const auto& op, Adjoints dy, Adjoints dx) {
    for (int i = 0; i < op.num_inputs(); ++i) {
      if (op.wants(i)) dx[i] = gradient(op, dy[0], i);
    }
  };
  return {.backward = backward, .reads = reads, .masking = masking};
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
