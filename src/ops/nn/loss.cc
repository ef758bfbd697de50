#include "tapeflow/ops/loss.h"

#include <cmath>
#include <cstdint>

#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/reduce/log_softmax_at.h"
#include "src/ops/registry.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/softmax.h"

namespace tapeflow {
namespace {

// With fewer classes the separate ops are better, since they fuse with their
// neighbours and stay in the cache.
constexpr int64_t kClassesForOneOp = 256;

void CheckElementwiseLoss(const char* op, const Tensor& a, const Tensor& b) {
  internal::CheckFloating(op, a);
  internal::CheckSameDType(op, a, b);
  internal::BroadcastShapes(op, a.shape(), b.shape());
}

}  // namespace

Tensor SoftmaxCrossEntropy(const Tensor& logits, const Tensor& targets,
                           CrossEntropyOptions options) {
  if (const internal::Widening wide("SoftmaxCrossEntropy", logits); wide)
    return wide.Round(
        SoftmaxCrossEntropy(wide(logits), wide(targets), options));
  constexpr const char* kName = "SoftmaxCrossEntropy";
  return internal::Composite(
      logits, targets, [&](const Tensor& logits, const Tensor& targets) {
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
          if (options.ignore_label) {
            internal::Fail(kName, "ignore_label needs integer labels, got ",
                           targets.type(),
                           "; give such an example weights of 0");
          }
          return -Sum(ChainMul(targets, LogSoftmax(logits)), {axis});
        }
        const auto loss_of = [&](const Tensor& labels) {
          const Tensor checked =
              internal::CheckedLabels(kName, labels, logits.shape()[axis],
                                      ", or the option ignore_label");
          if (logits.shape()[axis] < kClassesForOneOp)
            return -internal::ComposeLogSoftmaxAt(logits, checked);
          return -internal::Apply(internal::kLogSoftmaxAt, {&logits, &checked});
        };
        if (!options.ignore_label) return loss_of(targets);
        const Tensor labels = internal::WidenIntegers(targets);
        const Tensor is_ignored = labels == *options.ignore_label;
        return Where(is_ignored, 0, loss_of(Where(is_ignored, 0, labels)));
      });
}

Tensor SigmoidCrossEntropy(const Tensor& logits, const Tensor& targets) {
  if (const internal::Widening wide("SigmoidCrossEntropy", logits); wide)
    return wide.Round(SigmoidCrossEntropy(wide(logits), wide(targets)));
  CheckElementwiseLoss("SigmoidCrossEntropy", logits, targets);
  // The margin is for rounding, and for finite differences at 0 and 1. A NaN is
  // passed on.
  constexpr double kMargin = 0.01;
  const Tensor checked = internal::Require(
      "SigmoidCrossEntropy", targets,
      !(targets < -kMargin || targets > 1 + kMargin), "targets from 0 to 1");
  // This is the targets, with their derivatives, once they have been checked.
  const Tensor t = targets + checked * 0;
  // The shorter softplus(x) - t x cancels when the prediction is good.
  return ChainMul(t, Softplus(-logits)) + ChainMul(1 - t, Softplus(logits));
}

Tensor Huber(const Tensor& prediction, const Tensor& target, double delta) {
  if (const internal::Widening wide("Huber", prediction); wide)
    return wide.Round(Huber(wide(prediction), wide(target), delta));
  CheckElementwiseLoss("Huber", prediction, target);
  if (!std::isfinite(delta) || delta <= 0) {
    internal::Fail("Huber", "delta must be positive and finite, got ", delta);
  }
  const Tensor difference = prediction - target;
  const Tensor slope = Clamp(difference, -delta, delta);
  return slope * (difference - 0.5 * slope);
}

namespace internal {

void AddLossOps(OpRegistry& ops) {
  ops.AddFunction("SoftmaxCrossEntropy", SoftmaxCrossEntropy);
  ops.AddFunction("SigmoidCrossEntropy", SigmoidCrossEntropy);
  ops.AddFunction("Huber", Huber, {{"delta", 1}});
}

}  // namespace internal
}  // namespace tapeflow
