#include "tapeflow/ops/loss.h"

#include <cmath>

#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/softmax.h"

namespace tapeflow {
namespace {

void CheckElementwiseLoss(const char* op, const Tensor& a, const Tensor& b) {
  internal::CheckFloating(op, a);
  internal::CheckSameDType(op, a, b);
  internal::BroadcastShapes(op, a.shape(), b.shape());
}

}  // namespace

Tensor SoftmaxCrossEntropy(const Tensor& logits, const Tensor& targets) {
  constexpr const char* kName = "SoftmaxCrossEntropy";
  internal::CheckFloating(kName, logits);
  const int64_t axis = internal::NormalizeAxis(kName, -1, logits.shape());
  const bool weighted = internal::IsFloating(targets.dtype());
  const absl::Span<const int64_t> expected(logits.shape().data(),
                                           weighted ? axis + 1 : axis);
  if (targets.dtype() == DType::kBool ||
      !internal::MayEqual(targets.shape(), expected)) {
    internal::Fail(kName, "logits of shape ", logits.shape(), " need ",
                   weighted ? "floating weights" : "integer labels",
                   " of shape ", internal::Listed{expected}, ", got ",
                   targets.type());
  }
  if (weighted) {
    internal::CheckSameDType(kName, logits, targets);
    return -Sum(ChainMul(targets, LogSoftmax(logits)), {axis});
  }
  return -internal::BatchGather(LogSoftmax(logits),
                                internal::WidenIntegers(targets), axis, axis);
}

Tensor SigmoidCrossEntropy(const Tensor& logits, const Tensor& targets) {
  CheckElementwiseLoss("SigmoidCrossEntropy", logits, targets);
  // The shorter softplus(x) - t x cancels when the prediction is good.
  return ChainMul(targets, Softplus(-logits)) +
         ChainMul(1 - targets, Softplus(logits));
}

Tensor Huber(const Tensor& prediction, const Tensor& target, double delta) {
  CheckElementwiseLoss("Huber", prediction, target);
  if (!std::isfinite(delta) || delta <= 0) {
    internal::Fail("Huber", "delta must be positive and finite, got ", delta);
  }
  const Tensor difference = prediction - target;
  const Tensor slope = Clamp(difference, -delta, delta);
  return slope * (difference - 0.5 * slope);
}

}  // namespace tapeflow
