// Both functions are composed of other ops, and so need no rules of their own.

#include "tapeflow/ops/interpolation.h"

#include <cstdint>
#include <limits>
#include <vector>

#include "src/core/variable_handle.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/sort.h"
#include "tapeflow/scalar/interpolation_formulas.h"

namespace tapeflow {
namespace internal {
namespace interpolation {
namespace {

constexpr int64_t kToTheEnd = std::numeric_limits<int64_t>::max();

Tensor AllButFirst(const Tensor& x) { return Slice(x, 0, 1, kToTheEnd); }
Tensor AllButLast(const Tensor& x) { return Slice(x, 0, 0, -1); }

// Entry i of the first axis, which stays.
Tensor RowAt(const Tensor& x, int64_t i) {
  return Slice(x, 0, i, i == -1 ? kToTheEnd : i + 1);
}
Tensor EntryAt(const Tensor& x, int64_t i) { return Squeeze(RowAt(x, i), {0}); }

// `x` with an axis of size 1 for each that an entry of `values` has.
Tensor AlignedWith(Tensor x, const Tensor& values) {
  for (int64_t i = 1; i < values.rank(); ++i) x = ExpandDims(x, -1);
  return x;
}

void CheckTable(const char* who, const Tensor& knots, const Tensor& values,
                int least) {
  CheckFloating(who, knots);
  CheckSameDType(who, knots, values);
  if (knots.rank() != 1 || values.rank() == 0) {
    Fail(who, "needs knots of shape [n] and values of shape [n, ...], got ",
         knots.shape(), " and ", values.shape());
  }
  CheckCounts(who, knots.shape()[0], values.shape()[0], least);
}

// `knots` with its derivatives, if `holds` is true throughout. The check is an
// op, which the compiler keeps because the result depends on it.
Tensor RequireOfKnots(const char* who, const Tensor& knots, const Tensor& holds,
                      const char* requirement) {
  return Where(IsFinite(Require(who, knots, holds, requirement)), knots, 0);
}

Tensor FiniteKnots(const char* who, const Tensor& knots) {
  return RequireOfKnots(who, knots, IsFinite(knots), "finite knots");
}

Tensor IncreasingKnots(const char* who, const Tensor& knots,
                       const char* requirement) {
  const Tensor rises = AllButLast(knots) < AllButFirst(knots);
  return RequireOfKnots(who, knots, Concat({Full({1}, true), rises}),
                        requirement);
}

Tensor CheckedKnots(const char* who, const Tensor& knots) {
  return IncreasingKnots(who, FiniteKnots(who, knots),
                         "each knot to be above the one before");
}

Tensor PointsFor(const char* who, const Operand& x, const Tensor& knots) {
  Tensor points = TensorOf(who, x, knots.dtype());
  CheckSameDType(who, points, knots);
  return points;
}

// The piece that serves each point. A knot belongs to the piece on its right,
// if it has one.
Tensor PieceIndices(const Tensor& x, const Tensor& knots) {
  return Clamp(SearchSorted(knots, x, {.right = true}), 1,
               knots.shape()[0] - 1) -
         1;
}

Node<Tensor> NodesAt(const Tensor& indices, const Tensor& knots,
                     const Tensor& values, const Tensor& slopes = {}) {
  return {AlignedWith(Gather(knots, indices), values), Gather(values, indices),
          slopes.defined() ? Gather(slopes, indices) : Tensor()};
}

Tensor InterpChecked(const Tensor& x, const Tensor& knots, const Tensor& values,
                     const InterpOptions& options) {
  const Tensor points = AlignedWith(x, values);
  const Node<Tensor> first = {EntryAt(knots, 0), EntryAt(values, 0)};
  if (knots.shape()[0] == 1) {
    return WithFlatEnds(points, Where(IsNan(points), points, first.y), first,
                        first, options);
  }
  const Tensor piece = PieceIndices(x, knots);
  return WithFlatEnds(points,
                      LineAt(points, NodesAt(piece, knots, values),
                             NodesAt(piece + 1, knots, values)),
                      first, {EntryAt(knots, -1), EntryAt(values, -1)},
                      options);
}

// Puts the nodes in order within one period, with one more beyond each end.
Tensor InterpPeriodic(const Tensor& x, const Tensor& knots,
                      const Tensor& values, double period) {
  const Tensor wrapped = Modulo(FiniteKnots("Interp", knots), period);
  const Tensor order = ArgSort(wrapped);
  const Tensor at = Gather(wrapped, order);
  const Tensor around =
      Concat({RowAt(at, -1) - period, at, RowAt(at, 0) + period});
  return InterpChecked(
      Modulo(x, period),
      IncreasingKnots("Interp", around, "knots that differ modulo the period"),
      Gather(values, Concat({RowAt(order, -1), order, RowAt(order, 0)})), {});
}

using Equations = Equation<Tensor>;

template <class F>
Equations MapEquations(const Equations& rows, F f) {
  return {f(rows.lower), f(rows.diagonal), f(rows.upper), f(rows.right)};
}

// `x` with one more entry, of `value`, at the end of its first axis.
Tensor Appended(const Tensor& x, int value) {
  return Concat({x, FilledLike(RowAt(x, 0), value)});
}

// Cyclic reduction. The even rows give their unknowns in terms of the odd ones,
// which leaves a system of the same form and half the size. So the work is
// linear in the rows, and the number of ops is logarithmic.
Tensor SolveTridiagonal(const Equations& rows) {
  const int64_t n = rows.diagonal.shape()[0];
  if (n == 1) return rows.right / rows.diagonal;
  if (n % 2 == 0) {
    return AllButLast(
        SolveTridiagonal({Appended(rows.lower, 0), Appended(rows.diagonal, 1),
                          Appended(rows.upper, 0), Appended(rows.right, 0)}));
  }
  const Tensor pivots = Slice(rows.diagonal, 0, 0, n, 2);
  const auto even = [&](const Tensor& x) {
    return Slice(x, 0, 0, n, 2) / pivots;
  };
  const Tensor lower = even(rows.lower);
  const Tensor upper = even(rows.upper);
  const Tensor right = even(rows.right);
  const Equations odd =
      MapEquations(rows, [&](const Tensor& x) { return Slice(x, 0, 1, n, 2); });
  const Tensor after =
      Appended(SolveTridiagonal({-odd.lower * AllButLast(lower),
                                 odd.diagonal - odd.lower * AllButLast(upper) -
                                     odd.upper * AllButFirst(lower),
                                 -odd.upper * AllButFirst(upper),
                                 odd.right - odd.lower * AllButLast(right) -
                                     odd.upper * AllButFirst(right)}),
               0);
  const Tensor at_even =
      right - lower * Shift(after, 0, /*reverse=*/false, 0) - upper * after;
  Dims dims = DimsOf(rows.right.shape());
  dims[0] = n + 1;
  return AllButLast(Reshape(Stack({at_even, after}, 1), dims));
}

Span<Tensor> SpanAt(const Span<Tensor>& spans, int64_t i) {
  return {RowAt(spans.width, i), RowAt(spans.chord, i)};
}

Tensor SlopesFor(const Span<Tensor>& spans, SplineEnds ends,
                 const Tensor& first_slope, const Tensor& last_slope) {
  const int64_t n = spans.width.shape()[0] + 1;
  const int64_t next = n > 2 ? 1 : 0;
  const auto end = [&](int64_t i, int64_t inward, const Tensor& slope) {
    const Span<Tensor> span = SpanAt(spans, i);
    return EndCondition(ends, n, span, SpanAt(spans, inward),
                        BroadcastTo(slope, span.chord.shape()));
  };
  const Equations first = end(0, next, first_slope);
  const Equations last = end(-1, -1 - next, last_slope).Mirrored();
  const Equations inner =
      Smoothness<Tensor>({AllButLast(spans.width), AllButLast(spans.chord)},
                         {AllButFirst(spans.width), AllButFirst(spans.chord)});
  const auto all = [&](Tensor Equations::* part) {
    return Concat({first.*part, inner.*part, last.*part});
  };
  return SolveTridiagonal({all(&Equations::lower), all(&Equations::diagonal),
                           all(&Equations::upper), all(&Equations::right)});
}

Tensor PeriodicSlopesFor(const Span<Tensor>& spans, const Tensor& values) {
  const Tensor gap = Abs(EntryAt(values, -1) - EntryAt(values, 0));
  const Tensor rounding =
      kPeriodicRoundings * EpsilonOf(values.dtype()) * Max(Abs(values), {0});
  const Tensor checked = Require(
      "CubicSpline", gap, !(gap > rounding),
      "a difference of 0 between a periodic spline's first and last values");
  const Tensor zero = Zeros({}, values.dtype());
  const Tensor one = Ones({}, values.dtype());
  const Tensor p = SlopesFor(spans, SplineEnds::kClamped, zero, zero);
  const Tensor q = SlopesFor({spans.width, FilledLike(spans.width, 0)},
                             SplineEnds::kClamped, one, one);
  const Tensor slope =
      SlopeAtJoin(Smoothness(SpanAt(spans, -1), SpanAt(spans, 0)), RowAt(p, -2),
                  RowAt(p, 1), RowAt(q, -2), RowAt(q, 1));
  // The compiler keeps a check only if its result is used.
  return p + Where(IsNan(checked), checked, slope) * q;
}

void CheckEndSlope(const Tensor& slope, const Tensor& values) {
  CheckSameDType("CubicSpline", slope, values);
  const Shape entry(absl::MakeConstSpan(values.shape()).subspan(1));
  if (BroadcastShapes("CubicSpline", slope.shape(), entry) == entry) return;
  Fail("CubicSpline", "an end's slope must broadcast to shape ", entry,
       ", got ", slope.shape());
}

// The checked knots, and the slopes at them.
std::vector<Tensor> FitSpline(const Tensor& knots, const Tensor& values,
                              SplineEnds ends, const Tensor& first_slope,
                              const Tensor& last_slope) {
  CheckTable("CubicSpline", knots, values, 2);
  CheckEndSlope(first_slope, values);
  CheckEndSlope(last_slope, values);
  const Tensor checked = CheckedKnots("CubicSpline", knots);
  const Tensor width =
      AlignedWith(AllButFirst(checked) - AllButLast(checked), values);
  const Span<Tensor> spans = {
      width, (AllButFirst(values) - AllButLast(values)) / width};
  return {checked, ends == SplineEnds::kPeriodic
                       ? PeriodicSlopesFor(spans, values)
                       : SlopesFor(spans, ends, first_slope, last_slope)};
}

Tensor EvaluateSpline(const Tensor& x, const Tensor& knots,
                      const Tensor& values, const Tensor& slopes, int order,
                      SplineOptions options) {
  const Tensor points =
      PointFor(x, EntryAt(knots, 0), EntryAt(knots, -1), options);
  const Tensor piece = PieceIndices(points, knots);
  return CubicAt(AlignedWith(points, values),
                 NodesAt(piece, knots, values, slopes),
                 NodesAt(piece + 1, knots, values, slopes), order);
}

}  // namespace
}  // namespace interpolation

void AddInterpolationOps(OpRegistry& ops) { ops.AddFunction("Interp", Interp); }

}  // namespace internal

Tensor Interp(const Operand& x, const Tensor& knots, const Tensor& values,
              const InterpOptions& options) {
  if (const internal::Widening wide("Interp", knots); wide)
    return wide.Round(
        Interp(wide.OfOperand(x), wide(knots), wide(values), options));
  namespace parts = internal::interpolation;
  internal::CheckFloating("Interp", knots);
  const Tensor points = parts::PointsFor("Interp", x, knots);
  return internal::Composite(
      internal::Inputs({&points, &knots, &values}), [&](internal::Inputs own) {
        parts::CheckTable("Interp", *own[1], *own[2], 1);
        if (options.period) {
          return parts::InterpPeriodic(*own[0], *own[1], *own[2],
                                       parts::CheckedPeriod(*options.period));
        }
        return parts::InterpChecked(
            *own[0], parts::CheckedKnots("Interp", *own[1]), *own[2], options);
      });
}

CubicSpline<Tensor>::CubicSpline(const Tensor& knots, const Tensor& values,
                                 SplineOptions options)
    : CubicSpline(knots, values, options, 0, 0) {}

CubicSpline<Tensor>::CubicSpline(const Tensor& knots, const Tensor& values,
                                 const Operand& first_slope,
                                 const Operand& last_slope)
    : CubicSpline(knots, values, {.ends = SplineEnds::kClamped}, first_slope,
                  last_slope) {}

CubicSpline<Tensor>::CubicSpline(const Tensor& knots, const Tensor& values,
                                 SplineOptions options,
                                 const Operand& first_slope,
                                 const Operand& last_slope)
    // A variable may change later, and the slopes would not follow it.
    : values_(internal::Snapshot(values)), options_(options) {
  internal::CheckFloating("CubicSpline", values);
  // The knots and the slopes of a narrow spline are kept in float32.
  const internal::Widening wide("CubicSpline", values_);
  const Tensor places = wide ? wide(knots) : knots;
  const Tensor heights = wide(values_);
  const Tensor first = wide.OfOperand(first_slope);
  const Tensor last = wide.OfOperand(last_slope);
  const std::vector<Tensor> fit = internal::Composite(
      internal::Inputs({&places, &heights, &first, &last}),
      [&](internal::Inputs own) {
        return internal::interpolation::FitSpline(
            *own[0], *own[1], options.ends, *own[2], *own[3]);
      });
  knots_ = fit[0];
  slopes_ = fit[1];
}

Tensor CubicSpline<Tensor>::Derivative(const Operand& x, int order) const {
  internal::CheckAtLeast("CubicSpline", "the order", order, 0);
  const internal::Widening wide("CubicSpline", values_);
  const Tensor points = wide.OfOperand(x);
  const Tensor heights = wide(values_);
  return wide.Round(internal::Composite(
      internal::Inputs({&points, &knots_, &heights, &slopes_}),
      [&](internal::Inputs own) {
        return internal::interpolation::EvaluateSpline(
            *own[0], *own[1], *own[2], *own[3], order, options_);
      }));
}

}  // namespace tapeflow
