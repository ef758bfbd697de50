#include "tapeflow/ops/normalization.h"

#include <utility>

#include "gradients/families.h"
#include "src/ops/nn/normalization.h"
#include "src/ops/primitives.h"

namespace tapeflow::internal {
namespace {

// The moments are found again, which costs less than reading them would.
void NormalizationGradient(const ForwardOperation& op, Adjoints dy,
                           Adjoints dx) {
  Tensor gradients[3];
  const OpDef* gradient = &kNormalizeRowsGradient;
  if (&op.op() == &kNormalizeGroups) gradient = &kNormalizeGroupsGradient;
  Apply({*gradient,
         {&op.input(0), &op.input(1), dy.data()},
         op.attributes(),
         absl::MakeSpan(gradients)});
  for (int i = 0; i < 3; ++i) {
    if (op.wants(i))
      dx[i] = SumTo(std::move(gradients[i]), op.input_type(i).shape);
  }
}

}  // namespace

void AddNormalizationRules(RuleTable& rules) {
  constexpr Reads kReads = ReadsInput(0) | ReadsInput(1);
  const Rule rule = {.backward = NormalizationGradient,
                     .reads = {kReads, kReads, kReads}};
  rules.Add(kNormalizeRows, rule);
  rules.Add(kNormalizeGroups, rule);
}

}  // namespace tapeflow::internal
