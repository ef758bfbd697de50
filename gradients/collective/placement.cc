// These ops are linear, so each gradient is the op's transpose. A gradient may
// arrive on the host, as a seed does. It is first put where the op's output
// was, so that every component counts.

#include "src/ops/collective/placement.h"

#include "gradients/families.h"
#include "src/ops/primitives.h"

namespace tapeflow::internal {
namespace {

Tensor CopyToGradient(const ForwardOperation& op, const Tensor& g) {
  return CopyBack(Apply(kCopyTo, {&g}, op.attributes()), op.input(0));
}

Tensor CopyLikeGradient(const ForwardOperation& op, const Tensor& g) {
  if (!op.wants(0)) return {};
  return CopyBack(CopyLike(g, op.input(1)), op.input(0));
}

Tensor CopyBackGradient(const ForwardOperation& op, const Tensor& g) {
  if (!op.wants(0)) return {};
  return CopyLike(g, op.input(0));
}

void PackGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  const std::vector<Tensor> parts =
      UnpackFrom(AttributesOf<PlacementAttributes>(op), dy[0]);
  for (int i = 0; i < op.num_inputs(); ++i) {
    if (op.wants(i)) dx[i] = CopyBack(parts[i], op.input(i));
  }
}

void UnpackGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  for (int i = 0; i < op.num_outputs(); ++i) {
    if (!dy[i].defined()) dy[i] = FilledLike(op.output(i), 0);
  }
  dx[0] = Apply(kPack, Borrow(dy), op.attributes());
}

// A tangent may be on the host too. This rule is not derived, since that would
// take zeros of a type that may be ragged.
template <Tensor (*kCopy)(const Tensor&, const Tensor&)>
void CopyTangent(const ForwardOperation& op, absl::Span<const Tensor> dx,
                 absl::Span<Tensor> dy) {
  if (dx[0].defined()) dy[0] = kCopy(CopyLike(dx[0], op.input(0)), op.input(1));
}

}  // namespace

void AddPlacementRules(RuleTable& rules) {
  rules.Add(kCopyTo, MakeRule(kReadsInputs, CopyToGradient, Masking::kNone));
  rules.Add(kCopyLike, MakeRule(kReadsInputs, CopyLikeGradient, Masking::kNone,
                                CopyTangent<CopyLike>));
  rules.Add(kCopyBack, MakeRule(kReadsInputs, CopyBackGradient, Masking::kNone,
                                CopyTangent<CopyBack>));
  rules.Add(kPack, {.backward = PackGradient,
                    .reads = kEachReadsInputs,
                    .masking = Masking::kNone});
  rules.Add(kUnpack, {.backward = UnpackGradient,
                      .reads = {kReadsOutputs},
                      .masking = Masking::kNone});
}

}  // namespace tapeflow::internal
