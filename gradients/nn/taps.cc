#include "src/ops/nn/taps.h"

#include "gradients/families.h"
#include "src/ops/primitives.h"

namespace tapeflow::internal {
namespace {

Tensor ChainTapPart(const ForwardOperation& op, TapPart made,
                    const Tensor& first, const Tensor& second) {
  return Apply(kTapOps[made], {&first, &second, &op.input(2)},
               {.size = AttributesOf<TapAttributes>(op).size, .chain = true});
}

// The gradient takes the place of the part that was made.
Tensor TapPartGradient(const ForwardOperation& op, const Tensor& g, int i) {
  const TapPart made = TapPartMadeBy(op.op());
  const TapPart wanted = TapPartTaken(made, i);
  const Tensor& other = op.input(1 - i);
  return made < TapPartTaken(made, 1 - i) ? ChainTapPart(op, wanted, g, other)
                                          : ChainTapPart(op, wanted, other, g);
}

void TapPartTangent(const ForwardOperation& op, absl::Span<const Tensor> dx,
                    absl::Span<Tensor> dy) {
  const TapPart made = TapPartMadeBy(op.op());
  if (dx[0].defined()) dy[0] = ChainTapPart(op, made, dx[0], op.input(1));
  if (dx[1].defined()) AddTo(dy[0], ChainTapPart(op, made, op.input(0), dx[1]));
}

}  // namespace

void AddTapRules(RuleTable& rules) {
  Rule rule =
      MakeRule({ReadsInput(1) | ReadsInput(2), ReadsInput(0) | ReadsInput(2)},
               TapPartGradient);
  rule.forward = TapPartTangent;
  for (const OpDef& op : kTapOps) rules.Add(op, rule);
}

}  // namespace tapeflow::internal
