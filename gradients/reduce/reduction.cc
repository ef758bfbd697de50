#include "tapeflow/ops/reduction.h"

#include "gradients/families.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/cumulative.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/statistics.h"

namespace tapeflow::internal {
namespace {

// `reduced`, which has the output's shape, ready to broadcast against the
// input.
Tensor Unreduce(const ForwardOperation& op, const Tensor& reduced) {
  if (reduced.rank() == 0) return reduced;
  return Reshape(reduced, KeptDims(op.input_type(0).shape,
                                   AttributesOf<ReduceAttributes>(op).axes));
}

Tensor SumGradient(const ForwardOperation& op, const Tensor& g) {
  return BroadcastTo(Unreduce(op, g), op.input_type(0).shape);
}

// The partial in an entry is the product of those before it and those after it.
Tensor ProdGradient(const ForwardOperation& op, const Tensor& g) {
  const auto axes = AttributesOf<ReduceAttributes>(op).axes;
  const Tensor rows = MergeAxes(op.input(0), axes);
  const auto product_beside = [&](bool after) {
    return Shift(CumProd(rows, -1, {.reverse = after}), rows.rank() - 1, after,
                 1);
  };
  return ChainMul(Unreduce(op, g), UnmergeAxes(ChainMul(product_beside(false),
                                                        product_beside(true)),
                                               axes, op.input_type(0).shape));
}

template <bool kIsMax>
Tensor ExtremumGradient(const ForwardOperation& op, const Tensor& g) {
  return ShareAmongTies(Unreduce(op, g), op.input(0), Unreduce(op, op.output()),
                        AttributesOf<ReduceAttributes>(op).axes, kIsMax);
}

// What divides x to give its direction. A norm that overflowed becomes NaN,
// since it would otherwise give slopes of 0.
Tensor DivisorOf(const Tensor& norm, const Tensor& regular) {
  return Where(regular, norm + StopGradient(norm) * 0, 1);
}

// g x / ‖x‖ along the last axis. At 0 that is 0 times ∞, which the zero rule
// makes 0. The ∞ is kept, for it is what makes higher derivatives singular.
Tensor NormGradient(const ForwardOperation& op, const Tensor& g) {
  const Tensor& x = op.input(0);
  const Dims column = KeptDims(x.shape(), {g.rank()});
  const Tensor norm = Reshape(op.output(), column);
  const Tensor regular = norm != 0;
  return ChainMul(ChainMul(Reshape(g, column), 1 / Cast(regular, x.dtype())),
                  x / DivisorOf(norm, regular));
}

Tensor NormIsZero(const ForwardOperation& op, int /*output*/) {
  return op.output() == 0;
}

// x · dx / ‖x‖, in the same way.
void NormTangent(const ForwardOperation& op, absl::Span<const Tensor> dx,
                 absl::Span<Tensor> dy) {
  const Tensor& x = op.input(0);
  const Tensor regular = op.output() != 0;
  const Tensor divisor = Reshape(DivisorOf(op.output(), regular),
                                 KeptDims(x.shape(), {x.rank() - 1}));
  const Tensor along = Sum(ChainMul(dx[0], x / divisor), {-1});
  dy[0] = ChainMul(along, 1 / Cast(regular, x.dtype()));
  if (MayBeDifferentiated(x)) dy[0] += Cusp(!regular, along);
}

}  // namespace

void AddReductionRules(RuleTable& rules) {
  rules.Add(kSum, MakeRule(kReadsNothing, SumGradient, Masking::kNone));
  rules.Add(kProd, MakeRule(ReadsInput(0), ProdGradient));
  constexpr Reads kBoth = ReadsInput(0) | kReadsOutputs;
  Rule norm = MakeRule(kBoth, NormGradient);
  norm.forward = NormTangent;
  norm.singular = NormIsZero;
  rules.Add(kNorm, norm);
  rules.Add(kMax, MakeRule(kBoth, ExtremumGradient<true>, Masking::kSelects));
  rules.Add(kMin, MakeRule(kBoth, ExtremumGradient<false>, Masking::kSelects));
}

}  // namespace tapeflow::internal
