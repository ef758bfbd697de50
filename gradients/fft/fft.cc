#include "gradients/families.h"
#include "src/ops/fft/fft_ops.h"

namespace tapeflow::internal {
namespace {

// A transform is linear, so its rule is its conjugate transpose. That is
// another of these ops, with the same weights.
template <const auto& kOp>
Tensor FftGradient(const ForwardOperation& op, const Tensor& g) {
  return ApplyFft(FftOf(kOp, op.attributes()).Adjoint(), g,
                  AttributesOf<FftAttributes>(op).axis);
}

}  // namespace

void AddFftRules(RuleTable& rules) {
  rules.Add(kFft, MakeRule(kReadsNothing, FftGradient<kFft>));
  rules.Add(kIfft, MakeRule(kReadsNothing, FftGradient<kIfft>));
  rules.Add(kRfft, MakeRule(kReadsNothing, FftGradient<kRfft>));
  rules.Add(kIrfft, MakeRule(kReadsNothing, FftGradient<kIrfft>));
}

}  // namespace tapeflow::internal
