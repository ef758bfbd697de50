// The link of a Real, which carries a slope that the tape has not yet seen.
//
// If x has s times the derivatives of a slot, then f(x) has f′(x) s times them.
// So a function of one slot records nothing, and its slope joins the next entry
// that combines two. This is preaccumulation, done as the program runs.

#ifndef TAPEFLOW_SCALAR_SCALED_LINK_H_
#define TAPEFLOW_SCALAR_SCALED_LINK_H_

#include <bit>
#include <cstdint>

#include "tapeflow/base/formula.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/entries.h"
#include "tapeflow/scalar/link.h"
#include "tapeflow/scalar/recording.h"
#include "tapeflow/scalar/slope_kind.h"
#include "tapeflow/scalar/strict_double.h"

namespace tapeflow::internal::scalar {

// A slope that is zero or not finite must reach the tape, for the zero rule,
// and one that is far from 1 might overflow or vanish in the next product. So
// only a well scaled one is carried, and only into products that stay in range.
template <>
struct Link<double> {
  template <int kSign>
  TAPEFLOW_INLINE static Link Unary(formula::UnitSlope<kSign> slope, Link a,
                                    SlopeKind /*kind*/) {
    return {Unwatched(a.id), a.Times(slope)};
  }

  // The slope at a singular point is zero or not finite, and so is recorded.
  TAPEFLOW_INLINE static Link Unary(double slope, Link a, SlopeKind kind) {
    if (IsKnownConstant(a.id)) return {};
    const double scale = a.Times(slope);
    if (IsWellScaled(scale)) [[likely]]
      return {Unwatched(a.id), scale};
    return {RecordProduct(slope, a.id, a.scale, kind)};
  }

  // A sum or a difference.
  template <int kSign>
  TAPEFLOW_INLINE static Link Binary(One /*p*/, Link a,
                                     formula::UnitSlope<kSign> q, Link b) {
    Cursor<double>& open = cursor<double>;
    if (!open.Accepts(a.id, b.id)) [[unlikely]]
      return Refused(One{}, a, q, b, /*is_sum=*/true);
    const Operands slots = {SlotOf(a.id), SlotOf(b.id)};
    if (IsOne(a.scale) && IsOne(b.scale)) [[likely]] {
      return {open.Append(kSign == 1 ? SumOperands(slots.a, slots.b)
                                     : DifferenceOperands(slots.a, slots.b))};
    }
    return {open.Append(Entry<double, 2>{{a.scale, b.Times(q)}, slots})};
  }

  template <class P, class Q>
  TAPEFLOW_INLINE static Link Binary(P p, Link a, Q q, Link b) {
    Cursor<double>& open = cursor<double>;
    if (!open.Accepts(a.id, b.id) || !AreMidRange(Number(p), Number(q)))
        [[unlikely]]
      return Refused(p, a, q, b, /*is_sum=*/false);
    const double by_a = a.Times(p);
    const double by_b = b.Times(q);
    if (CanMerge(by_a, a.id, by_b, b.id)) return {Unwatched(a.id), by_a + by_b};
    return {open.Append(
        Entry<double, 2>{{by_a, by_b}, {SlotOf(a.id), SlotOf(b.id)}})};
  }

  [[gnu::noinline]] static Link Apart(double p, Link a, SlopeKind p_kind,
                                      double q, Link b, SlopeKind q_kind) {
    const auto term = [](double slope, Link x, SlopeKind kind) -> Link {
      if (kind != SlopeKind::kSingular) return Unary(slope, x, kind);
      return {RecordProduct(slope, x.id, x.scale, kind)};
    };
    const Link first = term(p, a, KindApart(p_kind, b.id));
    const Link second = term(q, b, KindApart(q_kind, a.id));
    return BinarySlowly(1, first.id, first.scale, 1, second.id, second.scale,
                        /*is_sum=*/true);
  }

  TAPEFLOW_INLINE static double Number(double slope) { return slope; }
  template <int kSign>
  TAPEFLOW_INLINE static double Number(formula::UnitSlope<kSign> /*slope*/) {
    return kSign;
  }

  TAPEFLOW_INLINE double Pull(double adjoint) const { return Times(adjoint); }
  TAPEFLOW_INLINE Id Settle() const {
    return IsOne(scale) ? id : Record(scale, id, SlopeKind::kMask);
  }

  Id id = kConstantId;
  // The value has this many times the derivatives of its slot. It means nothing
  // in a constant.
  double scale = 1;

 private:
  TAPEFLOW_INLINE static bool IsOne(double x) {
    return std::bit_cast<uint64_t>(x) == std::bit_cast<uint64_t>(1.0);
  }

  // x (1 - x) is a function of one slot too.
  TAPEFLOW_INLINE static bool CanMerge(double p, Id a, double q, Id b) {
    return SlotOf(a) == SlotOf(b) && __builtin_expect(IsWellScaled(p + q), 1);
  }

  TAPEFLOW_INLINE double Times(double slope) const {
    return Hidden(Hidden(slope) * Hidden(scale));
  }
  template <int kSign>
  TAPEFLOW_INLINE double Times(formula::UnitSlope<kSign> /*slope*/) const {
    return kSign == 1 ? scale : -scale;
  }

  // Those below that are out of line take a link's parts. Passed whole, it
  // would be kept in memory by the caller, where reading it back stalls.

  [[gnu::noinline]] static Id Record(double slope, Id a, SlopeKind kind) {
    return a == kConstantId ? a : RecordUnary(slope, a, kind);
  }

  // This link, ready for a product with `slope`. If that would be out of range,
  // the scale goes on the tape, so that the adjoint takes each factor in turn.
  TAPEFLOW_INLINE Link ReadyFor(double slope) const {
    const double product = Times(slope);
    const bool is_normal =
        IsOrdinary(product) && std::bit_cast<uint64_t>(product) << 1 >> 53 != 0;
    return is_normal || !IsOrdinary(slope) ? *this : Link{Settle()};
  }

  [[gnu::noinline, gnu::cold]] static Id RecordProduct(double slope, Id id,
                                                       double scale,
                                                       SlopeKind kind) {
    const Link a = Link{id, scale}.ReadyFor(slope);
    return Record(a.Times(slope), a.id, kind);
  }

  // Constants of an active type are common enough to be spared a call.
  template <class P, class Q>
  TAPEFLOW_INLINE static Link Refused(P p, Link a, Q q, Link b, bool is_sum) {
    if ((a.id | b.id) == kConstantId) return {};
    if (a.id == kConstantId && IsWellScaled(b.Times(q)))
      return {Unwatched(b.id), b.Times(q)};
    if (b.id == kConstantId && IsWellScaled(a.Times(p)))
      return {Unwatched(a.id), a.Times(p)};
    return BinarySlowly(Number(p), a.id, a.scale, Number(q), b.id, b.scale,
                        is_sum);
  }

  // It takes the slots that Binary would, so that a Checkpoint records alike
  // wherever the chunks end.
  [[gnu::noinline]] static Link BinarySlowly(double p, Id a_id, double a_scale,
                                             double q, Id b_id, double b_scale,
                                             bool is_sum) {
    Link a = {a_id, a_scale};
    Link b = {b_id, b_scale};
    if (a.id == kConstantId) return Unary(q, b, SlopeKind::kMask);
    if (b.id == kConstantId) return Unary(p, a, SlopeKind::kMask);
    Recording<double>* tape = cursor<double>.tape;
    if (tape == nullptr) return {kUnrecordedId};
    a = a.ReadyFor(p);
    b = b.ReadyFor(q);
    const Entry<double, 2> entry = {
        {a.Times(p), b.Times(q)},
        {tape->CheckedSlot(a.id), tape->CheckedSlot(b.id)}};
    const auto [by_a, by_b] = entry.slopes;
    if (!is_sum && CanMerge(by_a, a.id, by_b, b.id))
      return {Unwatched(a.id), by_a + by_b};
    return {tape->Append(entry)};
  }
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_SCALED_LINK_H_
