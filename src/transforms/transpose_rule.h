#ifndef TAPEFLOW_SRC_TRANSFORMS_TRANSPOSE_RULE_H_
#define TAPEFLOW_SRC_TRANSFORMS_TRANSPOSE_RULE_H_

#include "absl/types/span.h"
#include "src/tape/rule.h"

namespace tapeflow::internal {

// Forward mode from a gradient function. The function is the linear map
// u ↦ Jᵀu, so its own gradient, taken anywhere and seeded with dx, is J dx.
// Throws if the function is seen not to be linear.
void TransposeRule(const RuleTable& rules, const Rule& rule,
                   const ForwardOperation& op, absl::Span<const Tensor> dx,
                   absl::Span<Tensor> dy);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_TRANSPOSE_RULE_H_
