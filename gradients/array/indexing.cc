// Gathering and scattering by addition are each other's transposes.

#include "tapeflow/ops/indexing.h"

#include "gradients/families.h"
#include "src/ops/array/scatter.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"

namespace tapeflow::internal {
namespace {

Tensor GatherGradient(const ForwardOperation& op, const Tensor& g) {
  const auto axes = AttributesOf<GatherAttributes>(op);
  return Apply(kScatterAdd, {&g, &op.input(1)},
               {axes, op.input_type(0).shape[axes.axis]});
}

Tensor ScatterAddGradient(const ForwardOperation& op, const Tensor& g) {
  return Apply(kGather, {&g, &op.input(1)}, AttributesOf<GatherAttributes>(op));
}

Tensor AddAtGradient(const ForwardOperation& op, const Tensor& g, int i) {
  return i == 0 ? g : ScatterAddGradient(op, g);
}

// What is overwritten gets nothing, be it part of x or an earlier update.
Tensor SetAtGradient(const ForwardOperation& op, const Tensor& g, int i) {
  const auto axes = AttributesOf<GatherAttributes>(op);
  const Tensor& indices = op.input(1);
  if (i == 0) {
    const Tensor zeros = Filled(op.input_type(2), 0);
    return Apply(kSetAt, {&g, &indices, &zeros}, axes);
  }
  Tensor picked = ScatterAddGradient(op, g);
  const int64_t count = indices.shape()[-1];
  if (count == 0 || count == 1) return picked;
  const Tensor last =
      Apply(kLastOccurrence, {&indices}, {g.shape()[axes.axis]});
  Tensor wins = BatchScatterAdd(FilledLike(last, 1), last, axes.batch_axes,
                                axes.batch_axes, count) > 0;
  for (int64_t axis = axes.batch_axes; axis < g.rank(); ++axis) {
    if (axis != axes.axis) wins = ExpandDims(wins, axis);
  }
  return Where(wins, picked, 0);
}

// The entries that attain an extremum share its gradient equally. A NaN attains
// it.
void ExtremumAtGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  const auto [axes, is_max, include_self] =
      AttributesOf<ExtremumAtAttributes>(op);
  const Tensor& x = op.input(0);
  const Tensor& indices = op.input(1);
  const Tensor& updates = op.input(2);
  const Tensor y = StopGradient(op.output());
  const Tensor update_wins =
      updates == Apply(kGather, {&y, &indices}, axes) || IsNan(updates);
  Tensor own_wins = x == y || IsNan(x);
  if (!include_self) {
    const Tensor no = Filled(update_wins.type(), 0);
    own_wins = Apply(kSetAt, {&own_wins, &indices, &no}, axes);
  }
  const Tensor own = Cast(own_wins, DType::kInt32);
  const Tensor others = Cast(update_wins, DType::kInt32);
  const Tensor share =
      dy[0] / Cast(Apply(kAddAt, {&own, &indices, &others}, axes), x.dtype());
  if (op.wants(0)) dx[0] = Where(own_wins, share, 0);
  if (op.wants(2))
    dx[2] = Where(update_wins, Apply(kGather, {&share, &indices}, axes), 0);
}

}  // namespace

void AddIndexingRules(RuleTable& rules) {
  rules.Add(kGather,
            MakeRule(ReadsInput(1), GatherGradient, Masking::kSelects));
  rules.Add(kScatterAdd,
            MakeRule(ReadsInput(1), ScatterAddGradient, Masking::kNone));
  rules.Add(kAddAt, MakeRule({kReadsNothing, kReadsNothing, ReadsInput(1)},
                             AddAtGradient, Masking::kNone));
  rules.Add(kSetAt, MakeRule({ReadsInput(1), kReadsNothing, ReadsInput(1)},
                             SetAtGradient, Masking::kSelects));
  constexpr Reads kReadsAll = kReadsInputs | kReadsOutputs;
  rules.Add(kExtremumAt, {.backward = ExtremumAtGradient,
                          .reads = {kReadsAll, kReadsAll, kReadsAll},
                          .masking = Masking::kSelects});
}

}  // namespace tapeflow::internal
