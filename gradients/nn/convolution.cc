#include "src/ops/nn/convolution.h"

#include "gradients/families.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {
namespace {

ConvSettings ChainSettings(const ForwardOperation& op) {
  auto settings = AttributesOf<ConvSettings>(op);
  settings.chain = true;
  return settings;
}

// The gradient takes the place of the part that was made.
Tensor PartGradient(const ForwardOperation& op, const Tensor& g, int i) {
  const ConvPart made = PartMadeBy(op.op());
  const ConvPart wanted = PartTaken(made, i);
  const Tensor& other = op.input(1 - i);
  ConvSettings settings = ChainSettings(op);
  settings.sizes = SpatialSizesOf(wanted, op.input_type(i).shape);
  return made < PartTaken(made, 1 - i)
             ? MakeConvPart(wanted, g, other, settings)
             : MakeConvPart(wanted, other, g, settings);
}

void PartTangent(const ForwardOperation& op, absl::Span<const Tensor> dx,
                 absl::Span<Tensor> dy) {
  const ConvPart made = PartMadeBy(op.op());
  const ConvSettings settings = ChainSettings(op);
  if (dx[0].defined()) dy[0] = MakeConvPart(made, dx[0], op.input(1), settings);
  if (dx[1].defined())
    AddTo(dy[0], MakeConvPart(made, op.input(0), dx[1], settings));
}

}  // namespace

void AddConvolutionRules(RuleTable& rules) {
  Rule rule = MakeRule({ReadsInput(1), ReadsInput(0)}, PartGradient);
  rule.forward = PartTangent;
  for (const OpDef& op : kConvolutionOps) rules.Add(op, rule);
}

}  // namespace tapeflow::internal
