// The first gradient is one fused op. Every other derivative is in ordinary
// ops.

#include "src/ops/nn/attention.h"

#include <algorithm>
#include <utility>

#include "gradients/families.h"
#include "src/ops/primitives.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

void FirstGradients(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  InputList inputs = InputsOf(op);
  inputs.insert(inputs.begin(), dy.data());
  const bool for_bias = op.num_inputs() > 3 && op.wants(3);
  const auto attributes = ToList(AttentionGradientAttributes{
      AttributesOf<AttentionAttributes>(op), for_bias});
  TensorList gradients(for_bias ? 4 : 3);
  Apply({kAttentionGradient, inputs, attributes, absl::MakeSpan(gradients)});
  for (int i = 0; i < std::ssize(gradients); ++i) {
    if (op.wants(i))
      dx[i] = SumTo(std::move(gradients[i]), op.input_type(i).shape);
  }
}

void FirstTangent(const ForwardOperation& op, absl::Span<const Tensor> dx,
                  absl::Span<Tensor> dy) {
  dy[0] = AttentionTangent({InputsOf(op), op.attributes()}, dx);
}

auto UnfusedGradientOf(const ForwardOperation& op) {
  return [&op](Leaves x) {
    return UnfusedAttentionGradient(Borrow(x), op.attributes());
  };
}

void SecondGradients(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  Tensors wanted(dx.size());
  for (int i = 0; i < op.num_inputs(); ++i) {
    if (op.wants(i)) wanted[i] = op.input(i);
  }
  std::ranges::move(PullBack(UnfusedGradientOf(op), Copy(InputsOf(op)), wanted,
                             dy, GradOptionsOf(op)),
                    dx.begin());
}

void SecondTangents(const ForwardOperation& op, absl::Span<const Tensor> dx,
                    absl::Span<Tensor> dy) {
  std::ranges::move(PushForward(UnfusedGradientOf(op), Copy(InputsOf(op)), dx,
                                GradOptionsOf(op))
                        .second,
                    dy.begin());
}

}  // namespace

void AddAttentionRules(RuleTable& rules) {
  rules.Add(kAttention, {.backward = FirstGradients,
                         .reads = kEachReadsInputs,
                         .forward = FirstTangent});
  rules.Add(kAttentionGradient, {.backward = SecondGradients,
                                 .reads = kEachReadsInputs,
                                 .forward = SecondTangents});
}

}  // namespace tapeflow::internal
