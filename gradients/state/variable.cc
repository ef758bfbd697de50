#include <utility>

#include "gradients/families.h"
#include "src/core/variable_handle.h"

namespace tapeflow::internal {

// A read is the identity, and a variable stores no derivative.
void AddVariableRules(RuleTable& rules) {
  rules.Add(kReadVariable,
            {.backward = [](const ForwardOperation&, Adjoints dy,
                            Adjoints dx) { dx[0] = std::move(dy[0]); },
             .forward = [](const ForwardOperation&, absl::Span<const Tensor> dx,
                           absl::Span<Tensor> dy) { dy[0] = dx[0]; },
             .masking = Masking::kNone});
}

}  // namespace tapeflow::internal
