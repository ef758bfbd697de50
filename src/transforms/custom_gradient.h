// A call of a CustomGradient function is three steps. The arguments x pass
// through Detach. The body runs on them as ordinary code, to give y. Then the
// op CustomGradient(x..., y..., effects...) hands y back unchanged, and its
// rule is the user's. So tracing and batching need to know nothing of the body.

#ifndef TAPEFLOW_SRC_TRANSFORMS_CUSTOM_GRADIENT_H_
#define TAPEFLOW_SRC_TRANSFORMS_CUSTOM_GRADIENT_H_

#include <cstddef>
#include <functional>
#include <vector>

#include "src/core/schema.h"
#include "tapeflow/transforms/custom_gradient.h"

namespace tapeflow::internal {

struct CustomRule final : Function {
  static constexpr AttributeKind kAttributeKind = AttributeKind::kRule;

  struct Values {
    Leaves x, effects, y, dy;
  };
  // Gives a gradient for each x.
  using Pull = std::function<std::vector<Tensor>(const Values&)>;

  CustomRule(size_t count, Pull function)
      : num_arguments(count), pull(std::move(function)) {}

  size_t num_arguments;
  Pull pull;
};

struct CustomGradientAttributes {
  const CustomRule* rule;
};
extern const Schema<CustomGradientAttributes> kCustomGradient;

// StopGradient, except that a pullback may apply it to dy: the gradient that it
// stops goes round by the CustomGradient op.
extern const OpDef kDetach;

inline const CustomRule& CustomRuleIn(Attributes attributes) {
  return *FromList<CustomGradientAttributes>(attributes).rule;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_CUSTOM_GRADIENT_H_
