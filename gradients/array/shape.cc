// These ops are linear, so each gradient is the op's transpose.

#include "tapeflow/ops/shape.h"

#include "gradients/families.h"
#include "src/core/schema.h"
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

void ConcatGradient(const ForwardOperation& op, absl::Span<Tensor> dy,
                    absl::Span<Tensor> dx) {
  const int64_t axis = AttributesOf<ConcatAttributes>(op).axis;
  int64_t start = 0;
  for (int i = 0; i < op.num_inputs(); ++i) {
    const int64_t count = op.input_type(i).shape[axis];
    if (op.wants(i)) dx[i] = SliceCount(dy[0], axis, start, 1, count);
    start += count;
  }
}

void SplitGradient(const ForwardOperation& op, absl::Span<Tensor> dy,
                   absl::Span<Tensor> dx) {
  for (int i = 0; i < op.num_outputs(); ++i) {
    if (!dy[i].defined()) dy[i] = Filled(op.output_type(i), 0);
  }
  dx[0] = Concat(dy, AttributesOf<SplitAttributes>(op).axis);
}

}  // namespace

void AddShapeRules(RuleTable& rules) {
  rules.Add(kReshape, WithMasking(Masking::kNone,
                                  MakeRule(kReadsNothing, ReshapeGradient)));
  rules.Add(kBroadcastTo,
            WithMasking(Masking::kNone,
                        MakeRule(kReadsNothing, BroadcastToGradient)));
  rules.Add(
      kTranspose,
      WithMasking(Masking::kNone, MakeRule(kReadsNothing, TransposeGradient)));
  rules.Add(kSlice,
            WithMasking(Masking::kSelects,
                        MakeRule(kReadsNothing, StridedGradient<Unslice>)));
  rules.Add(kUnslice,
            WithMasking(Masking::kNone,
                        MakeRule(kReadsNothing, StridedGradient<SliceCount>)));
  rules.Add(kConcat, WithMasking(Masking::kNone, {.backward = ConcatGradient}));
  rules.Add(kSplit, WithMasking(Masking::kNone, {.backward = SplitGradient}));
}

}  // namespace tapeflow::internal
