// Gathering and scattering by addition are each other's transposes.

#include "tapeflow/ops/indexing.h"

#include "gradients/families.h"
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
}

}  // namespace tapeflow::internal
