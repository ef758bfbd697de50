// What the rules of ops with bodies share: one description of an op's gradient
// carries adjoints through it, or their reach, or both. See src/tape/reach.h.

#ifndef TAPEFLOW_GRADIENTS_CONTROL_BODY_SWEEP_H_
#define TAPEFLOW_GRADIENTS_CONTROL_BODY_SWEEP_H_

#include <cstdint>

#include "src/tape/rule.h"
#include "src/transforms/flat.h"
#include "tapeflow/base/tree.h"

namespace tapeflow::internal {

// Each part has an entry for each value, undefined if that part is not carried.
struct BodyAdjoints {
  Tensors gradients;
  Tensors reach;  // Bools, in the values' shapes.
  TAPEFLOW_FIELDS(gradients, reach);
};

// `f` on the gradients of all its arguments, and then on their reach.
template <class F, class... All>
BodyAdjoints ByPart(F f, const All&... all) {
  return {f(all.gradients...), f(all.reach...)};
}

// The sum of two gradients, or the union of two sets. If `b` is narrow, `a` and
// the sum are float32.
Tensor AddAdjoints(const Tensor& a, const Tensor& b);

class BodySweep {
 public:
  enum class Carries : uint8_t {
    kGradients,  // No op is at a singular point.
    kReach,
    kBoth,
  };

  BodySweep(const RuleTable& rules, Carries carries)
      : rules_(rules), carries_(carries) {}

  // As PullBack.
  BodyAdjoints Pull(FlatBody f, Leaves x, Leaves wanted,
                    const BodyAdjoints& dy) const;

  // What Pull gives if nothing depends on `x`, where `wanted` has its zeros.
  BodyAdjoints ZerosLike(Leaves wanted) const;

 private:
  const RuleTable& rules_;
  Carries carries_;
};

struct SearchedCall {
  Tensors outputs;
  // One bool: whether an op that depends on a wanted input is at a singular
  // point.
  Tensor meets;
};
SearchedCall RunAndSearch(const RuleTable& rules, FlatBody f, Leaves x,
                          Leaves wanted);

struct BodyDerivatives {
  BodyAdjoints (*gradient)(const ForwardOperation&, const BodyAdjoints& dy,
                           const BodySweep&);
  // `singular` is for PushForward.
  Tensors (*tangent)(const ForwardOperation&, Leaves dx, bool singular);
  // As SearchedCall::meets, for the whole op.
  Tensor (*meets)(const ForwardOperation&);
};

// The rule of an op that saves only its inputs, and runs its bodies again.
Rule RerunningRule(const BodyDerivatives& derivatives);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_GRADIENTS_CONTROL_BODY_SWEEP_H_
