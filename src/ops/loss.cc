#include "tapeflow/ops/loss.h"

#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/softmax.h"

namespace tapeflow {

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

}  // namespace tapeflow
