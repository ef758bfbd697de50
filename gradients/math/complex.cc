// The adjoint of z has the adjoints of its parts as its own parts. Every other
// complex derivative follows from that.

#include "tapeflow/ops/complex.h"

#include <utility>

#include "gradients/families.h"
#include "src/ops/complex/parts.h"

namespace tapeflow::internal {
namespace {

void MakeComplexGradient(const ForwardOperation& /*op*/, Adjoints dy,
                         Adjoints dx) {
  auto [re, im] = PartsOf(dy[0]);
  dx[0] = std::move(re);
  dx[1] = std::move(im);
}

void ComplexPartsGradient(const ForwardOperation& op, Adjoints dy,
                          Adjoints dx) {
  const TensorType& type = op.output_type();
  dx[0] = MakeComplex(OrZeros(dy[0], type), OrZeros(dy[1], type));
}

}  // namespace

void AddComplexRules(RuleTable& rules) {
  rules.Add(kMakeComplex,
            {.backward = MakeComplexGradient, .masking = Masking::kNone});
  rules.Add(kComplexParts,
            {.backward = ComplexPartsGradient, .masking = Masking::kNone});
}

}  // namespace tapeflow::internal
