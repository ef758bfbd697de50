// How a reverse-mode value is tied to its tape, and what an op records.

#ifndef TAPEFLOW_SCALAR_LINK_H_
#define TAPEFLOW_SCALAR_LINK_H_

#include <type_traits>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/entries.h"
#include "tapeflow/scalar/recording.h"
#include "tapeflow/scalar/slope_kind.h"

namespace tapeflow::internal::scalar {

using One = formula::UnitSlope<1>;
using MinusOne = formula::UnitSlope<-1>;

// Whether `id` is known at compile time to be a constant's. It costs nothing.
TAPEFLOW_INLINE bool IsKnownConstant(Id id) {
  return __builtin_constant_p(id) && id == kConstantId;
}

// A binary entry has no room for kinds, which most slopes do not need.
template <class Slope>
TAPEFLOW_INLINE bool FitsBinaryEntry(const Slope& slope, SlopeKind kind) {
  if constexpr (ScalarType<Slope>) {
    return kind == SlopeKind::kFactor ||
           (kind != SlopeKind::kSingular && !ieee::IsZero(ToDouble(slope)));
  } else {
    return true;
  }
}

// The kind of a slope that gets a unary entry of its own, as one of two.
constexpr SlopeKind KindApart(SlopeKind kind, Id other) {
  if (kind != SlopeKind::kFactor) return kind;
  return other == kConstantId ? SlopeKind::kMask : SlopeKind::kCurved;
}

// Appends a unary entry wherever the cursor stands. `a` is not a constant.
template <class T>
TAPEFLOW_INLINE Id RecordUnary(const T& slope, Id a, SlopeKind kind) {
  Recording<T>* tape = cursor<T>.tape;
  if (tape == nullptr) return kUnrecordedId;
  const Id id = tape->Append(
      Entry<T, 1>{{slope}, UnaryOperands(tape->CheckedSlot(a), kind)});
  if (kind == SlopeKind::kSingular) tape->NoteSingularEntry(id);
  return id;
}

// A value has the derivatives of the slot `id`. Each function gives the link of
// an op's result, from its slopes and the links of its operands. Those that are
// out of line take values, so that the caller's stay in registers.
//
// scaled_link.h specialises this for doubles.
template <class T>
struct Link {
  // x + c has the derivatives of x, and so shares its slot.
  TAPEFLOW_INLINE static Link Unary(One /*slope*/, Link a, SlopeKind /*kind*/) {
    return a;
  }

  template <class Slope>
  TAPEFLOW_INLINE static Link Unary(const Slope& slope, Link a,
                                    SlopeKind kind) {
    Cursor<T>& open = cursor<T>;
    if (IsKnownConstant(a.id)) return a;
    if (kind != SlopeKind::kSingular && open.Accepts(a.id, a.id)) [[likely]] {
      return {open.Append(
          Entry<T, 1>{{Number(slope)}, UnaryOperands(SlotOf(a.id), kind)})};
    }
    return UnarySlowly(Number(slope), a, kind);
  }

  // For slopes that fit a binary entry.
  template <class P, class Q>
  TAPEFLOW_INLINE static Link Binary(const P& p, Link a, const Q& q, Link b) {
    Cursor<T>& open = cursor<T>;
    if (open.Accepts(a.id, b.id)) [[likely]]
      return {open.Append(EntryFor(p, SlotOf(a.id), q, SlotOf(b.id)))};
    return BinarySlowly(Copied(p), a, Copied(q), b);
  }

  // NOLINTBEGIN(performance-unnecessary-value-param)

  // An entry for each operand, which holds the kind of its slope, and a sum.
  [[gnu::noinline]] static Link Apart(T p, Link a, SlopeKind p_kind, T q,
                                      Link b, SlopeKind q_kind) {
    const Link first = UnarySlowly(p, a, KindApart(p_kind, b.id));
    return BinarySlowly(One{}, first, One{},
                        UnarySlowly(q, b, KindApart(q_kind, a.id)));
  }

  TAPEFLOW_INLINE static T Number(const T& slope) { return Copied(slope); }
  template <int kSign>
  TAPEFLOW_INLINE static T Number(formula::UnitSlope<kSign> /*slope*/) {
    return kSign;
  }

  // The adjoint of the slot, given that of the value.
  TAPEFLOW_INLINE T Pull(const T& adjoint) const { return adjoint; }
  // The id of a slot that has exactly the value's derivatives.
  TAPEFLOW_INLINE Id Settle() const { return id; }

  Id id = kConstantId;

 private:
  template <class P, class Q>
  TAPEFLOW_INLINE static auto EntryFor(const P& p, Slot a, const Q& q, Slot b) {
    if constexpr (std::is_same_v<P, One> && std::is_same_v<Q, One>) {
      return SumOperands(a, b);
    } else if constexpr (std::is_same_v<P, One> &&
                         std::is_same_v<Q, MinusOne>) {
      return DifferenceOperands(a, b);
    } else {
      return Entry<T, 2>{{Number(p), Number(q)}, {a, b}};
    }
  }

  [[gnu::noinline]] static Link UnarySlowly(T slope, Link a, SlopeKind kind) {
    if (a.id == kConstantId) return a;
    return {RecordUnary(slope, a.id, kind)};
  }

  template <class P, class Q>
  [[gnu::noinline]] static Link BinarySlowly(P p, Link a, Q q, Link b) {
    if (a.id == kConstantId) return Unary(q, b, SlopeKind::kMask);
    if (b.id == kConstantId) return Unary(p, a, SlopeKind::kMask);
    Recording<T>* tape = cursor<T>.tape;
    if (tape == nullptr) return {kUnrecordedId};
    return {tape->Append(
        EntryFor(p, tape->CheckedSlot(a.id), q, tape->CheckedSlot(b.id)))};
  }
  // NOLINTEND(performance-unnecessary-value-param)
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_LINK_H_
