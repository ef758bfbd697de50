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
  const auto& permutation = op.attribute<Dims>("permutation");
  Dims inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(inverse); ++axis)
    inverse[permutation[axis]] = axis;
  return Transpose(g, inverse);
}

// Slice and Unslice are each other's transposes.
template <auto kTranspose>
Tensor StridedGradient(const ForwardOperation& op, const Tensor& g) {
  const int64_t axis = op.attribute<int64_t>("axis");
  return kTranspose(g, axis, op.attribute<int64_t>("start"),
                    op.attribute<int64_t>("step"),
                    op.input_type(0).shape[axis]);
}

void ConcatGradient(const ForwardOperation& op, absl::Span<Tensor> dy,
                    absl::Span<Tensor> dx) {
  const int64_t axis = op.attribute<int64_t>("axis");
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
  dx[0] = Concat(dy, op.attribute<int64_t>("axis"));
}

}  // namespace

void AddShapeRules(RuleTable& rules) {
  rules.Add("Reshape", WithMasking(Masking::kNone,
                                   MakeRule(kReadsNothing, ReshapeGradient)));
  rules.Add("BroadcastTo",
            WithMasking(Masking::kNone,
                        MakeRule(kReadsNothing, BroadcastToGradient)));
  rules.Add(
      "Transpose",
      WithMasking(Masking::kNone, MakeRule(kReadsNothing, TransposeGradient)));
  rules.Add("Slice",
            WithMasking(Masking::kSelects,
                        MakeRule(kReadsNothing, StridedGradient<Unslice>)));
  rules.Add("Unslice",
            WithMasking(Masking::kNone,
                        MakeRule(kReadsNothing, StridedGradient<SliceCount>)));
  rules.Add("Concat",
            WithMasking(Masking::kNone, {.backward = ConcatGradient}));
  rules.Add("Split", WithMasking(Masking::kNone, {.backward = SplitGradient}));
}

}  // namespace tapeflow::internal
