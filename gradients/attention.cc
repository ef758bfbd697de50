// The first gradient is one fused op. Every other derivative is in ordinary
// ops.

#include "src/ops/attention.h"

#include <algorithm>
#include <utility>

#include "gradients/families.h"
#include "src/ops/primitives.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

constexpr std::array<Reads, 3> kReadsEveryInput = {kReadsInputs, kReadsInputs,
                                                   kReadsInputs};

InputList InputsOf(const ForwardOperation& op) {
  InputList inputs;
  for (int i = 0; i < op.num_inputs(); ++i) inputs.push_back(&op.input(i));
  return inputs;
}

void FirstGradients(const ForwardOperation& op, absl::Span<Tensor> dy,
                    absl::Span<Tensor> dx) {
  InputList inputs = InputsOf(op);
  inputs.insert(inputs.begin(), dy.data());
  const bool for_bias = op.num_inputs() > 3 && op.wants(3);
  const Attribute attributes[] = {op.attributes()[0], op.attributes()[1],
                                  for_bias};
  TensorList gradients(for_bias ? 4 : 3);
  Apply({kAttentionGradient, inputs, attributes, absl::MakeSpan(gradients)});
  for (int i = 0; i < std::ssize(gradients); ++i) {
    if (!op.wants(i)) continue;
    const Shape& shape = op.input_type(i).shape;
    dx[i] = gradients[i].shape() == shape ? std::move(gradients[i])
                                          : SumTo(gradients[i], shape);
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

void SecondGradients(const ForwardOperation& op, absl::Span<Tensor> dy,
                     absl::Span<Tensor> dx) {
  Tensors wanted(dx.size());
  for (int i = 0; i < op.num_inputs(); ++i) {
    if (op.wants(i)) wanted[i] = op.input(i);
  }
  std::ranges::move(PullBack(UnfusedGradientOf(op), Copy(InputsOf(op)), wanted,
                             dy, {.registry = &op.rules().registry()}),
                    dx.begin());
}

void SecondTangents(const ForwardOperation& op, absl::Span<const Tensor> dx,
                    absl::Span<Tensor> dy) {
  std::ranges::move(PushForward(UnfusedGradientOf(op), Copy(InputsOf(op)), dx,
                                {.registry = &op.rules().registry()})
                        .second,
                    dy.begin());
}

}  // namespace

void AddAttentionRules(RuleTable& rules) {
  rules.Add(kAttention.name, {.backward = FirstGradients,
                              .reads = kReadsEveryInput,
                              .forward = FirstTangent});
  rules.Add(kAttentionGradient.name, {.backward = SecondGradients,
                                      .reads = kReadsEveryInput,
                                      .forward = SecondTangents});
}

}  // namespace tapeflow::internal
