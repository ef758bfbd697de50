#include "src/ops/nn/pooling.h"

#include "gradients/families.h"
#include "src/ops/nn/window.h"

namespace tapeflow::internal {
namespace {

// Applies `transpose`, which leads back to the shape of the op's first input.
Tensor Back(PoolOp transpose, const ForwardOperation& op, Inputs inputs) {
  auto settings = AttributesOf<PoolSettings>(op);
  settings.sizes =
      SpatialSizes(op.input_type(0).shape, 1, std::ssize(settings.sizes));
  return Apply(kPoolingOps[transpose], inputs, settings);
}

Tensor ChoicesOf(const ForwardOperation& max) {
  return Apply(kPoolingOps[kPoolChoose], {&max.input(0)}, max.attributes());
}

Tensor MaxGradient(const ForwardOperation& op, const Tensor& g) {
  const Tensor choices = ChoicesOf(op);
  return Back(kPoolPut, op, {&g, &choices});
}

void MaxTangent(const ForwardOperation& op, absl::Span<const Tensor> dx,
                absl::Span<Tensor> dy) {
  const Tensor choices = ChoicesOf(op);
  dy[0] = Apply(kPoolingOps[kPoolTake], {dx.data(), &choices}, op.attributes());
}

Tensor ChosenGradient(const ForwardOperation& op, const Tensor& g) {
  return Back(PoolOpOf(op.op()) == kPoolTake ? kPoolPut : kPoolTake, op,
              {&g, &op.input(1)});
}

void ChosenTangent(const ForwardOperation& op, absl::Span<const Tensor> dx,
                   absl::Span<Tensor> dy) {
  if (dx[0].defined())
    dy[0] = Apply(op.op(), {dx.data(), &op.input(1)}, op.attributes());
}

Tensor AverageGradient(const ForwardOperation& op, const Tensor& g) {
  return Back(
      PoolOpOf(op.op()) == kPoolAverage ? kPoolDistribute : kPoolAverage, op,
      {&g});
}

}  // namespace

void AddPoolingRules(RuleTable& rules) {
  rules.Add(kPoolingOps[kPoolMax], MakeRule(ReadsInput(0), MaxGradient,
                                            Masking::kSelects, MaxTangent));
  rules.Add(kPoolingOps[kPoolChoose], {});

  const Rule chosen =
      MakeRule(ReadsInput(1), ChosenGradient, Masking::kSelects, ChosenTangent);
  rules.Add(kPoolingOps[kPoolTake], chosen);
  rules.Add(kPoolingOps[kPoolPut], chosen);

  const Rule average =
      MakeRule(kReadsNothing, AverageGradient, Masking::kSelects);
  rules.Add(kPoolingOps[kPoolAverage], average);
  rules.Add(kPoolingOps[kPoolDistribute], average);
}

}  // namespace tapeflow::internal
