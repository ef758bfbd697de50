// These ops are linear, so each gradient is the op's transpose.

#include "tapeflow/ops/shape.h"

#include "gradients/families.h"
#include "src/ops/primitives.h"

namespace tapeflow::internal {
namespace {

Tensor ReshapeGradient(const ForwardOperation& op, const Tensor& g) {
  return Reshape(g, op.input_type(0).shape);
}

Tensor BroadcastToGradient(const ForwardOperation& op, const Tensor& g) {
  return SumTo(g, op.input_type(0).shape);
}

Tensor TransposeGradient(const ForwardOperation& op, const Tensor& g) {
  const auto permutation = AttributesOf<TransposeAttributes>(op).permutation;
  Dims inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(inverse); ++axis)
    inverse[permutation[axis]] = axis;
  return Transpose(g, inverse);
}

// Slice and Unslice are each other's transposes.
template <auto kAdjoint>
Tensor StridedGradient(const ForwardOperation& op, const Tensor& g) {
  const auto [axis, start, step] = AttributesOf<StridedPlaces>(op);
  return kAdjoint(g, axis, start, step, op.input_type(0).shape[axis]);
}

void ConcatGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  const int64_t axis = AttributesOf<ConcatAttributes>(op).axis;
  int64_t start = 0;
  for (int i = 0; i < op.num_inputs(); ++i) {
    const int64_t count = op.input_type(i).shape[axis];
    if (op.wants(i)) dx[i] = SliceCount(dy[0], axis, start, 1, count);
    start += count;
  }
}

void SplitGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  for (int i = 0; i < op.num_outputs(); ++i) {
    if (!dy[i].defined()) dy[i] = Filled(op.output_type(i), 0);
  }
  dx[0] = Concat(dy, AttributesOf<SplitAttributes>(op).axis);
}

}  // namespace

void AddShapeRules(RuleTable& rules) {
  rules.Add(kReshape, MakeRule(kReadsNothing, ReshapeGradient, Masking::kNone));
  rules.Add(kBroadcastTo,
            MakeRule(kReadsNothing, BroadcastToGradient, Masking::kNone));
  rules.Add(kTranspose,
            MakeRule(kReadsNothing, TransposeGradient, Masking::kNone));
  rules.Add(kSlice, MakeRule(kReadsNothing, StridedGradient<Unslice>,
                             Masking::kSelects));
  rules.Add(kUnslice, MakeRule(kReadsNothing, StridedGradient<SliceCount>,
                               Masking::kNone));
  rules.Add(kConcat, {.backward = ConcatGradient, .masking = Masking::kNone});
  rules.Add(kSplit, {.backward = SplitGradient, .masking = Masking::kNone});
}

}  // namespace tapeflow::internal
