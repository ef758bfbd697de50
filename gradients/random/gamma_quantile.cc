#include "gradients/families.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/map.h"
#include "tapeflow/ops/random.h"
#include "tapeflow/scalar/gamma_variate.h"

namespace tapeflow::internal {
namespace {

// P(a, x) = u, so ∂P/∂a da + ∂P/∂x dx = du.
void GammaQuantileGradient(const ForwardOperation& op, Adjoints dy,
                           Adjoints dx) {
  const auto slope = [&](double member) {
    return Map<formula::GammaP>(op.output(), op.input(0), member);
  };
  const Tensor density = slope(gamma_variate::kByPoint);
  if (op.wants(0))
    dx[0] = ChainMul(dy[0], -slope(gamma_variate::kByShape) / density);
  if (op.wants(1)) dx[1] = ChainMul(dy[0], 1 / density);
}

}  // namespace

void AddRandomRules(RuleTable& rules) {
  constexpr Reads kReads = ReadsInput(0) | kReadsOutputs;
  rules.Add(kGammaQuantile,
            {.backward = GammaQuantileGradient, .reads = {kReads, kReads}});
}

}  // namespace tapeflow::internal
