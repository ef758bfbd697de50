// Reverse mode: a number whose operations record onto its thread's open tape.

#ifndef TAPEFLOW_SCALAR_REVERSE_H_
#define TAPEFLOW_SCALAR_REVERSE_H_

#include <type_traits>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/entries.h"
#include "tapeflow/scalar/recording.h"
#include "tapeflow/scalar/slope_kind.h"

namespace tapeflow {

// A value of type T, which is `double` or another active scalar, and its place
// on a tape. Grad and ScalarTape make the inputs; any other is a constant.
template <class T>
class TAPEFLOW_SHARED Reverse
    : public internal::scalar::ActiveBase<Reverse<T>> {
  static_assert(internal::scalar::ScalarType<T>,
                "tapeflow: Reverse holds a double or an active scalar.");

 public:
  using Value = T;

  // Zero.
  constexpr Reverse() = default;
  // A constant.
  template <internal::scalar::Within<T> U>
  constexpr Reverse(const U& value)  // NOLINT(google-explicit-constructor)
      : value_(static_cast<T>(value)) {}

  // The number without this layer of derivatives. ToDouble takes off them all.
  constexpr const T& value() const { return value_; }

  // Drops the derivatives.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  constexpr explicit operator Number() const {
    return static_cast<Number>(ToDouble(value_));
  }

 private:
  friend struct internal::scalar::Layer<Reverse>;

  T value_ = {};
  internal::scalar::Id id_ = internal::scalar::kConstantId;
};

// What Grad passes for a `double`.
using Real = Reverse<double>;

namespace internal::scalar {

template <class T>
struct Layer<Reverse<T>> {
  using A = Reverse<T>;
  using One = formula::UnitSlope<1>;
  using MinusOne = formula::UnitSlope<-1>;

  TAPEFLOW_INLINE static A Make(const T& value, Id id) {
    A result = value;
    result.id_ = id;
    return result;
  }
  TAPEFLOW_INLINE static Id IdOf(const A& a) { return a.id_; }
  TAPEFLOW_INLINE static bool IsConstant(const A& a) {
    return a.id_ == kConstantId;
  }

  template <class Slope>
  TAPEFLOW_INLINE static A Chain(const T& y, const Slope& slope, const A& a,
                                 SlopeKind kind = SlopeKind::kMask) {
    return Make(y, Record(slope, a.id_, kind));
  }

  template <class P, class Q>
  TAPEFLOW_INLINE static A Chain(const T& y, const P& p, const A& a, const Q& q,
                                 const A& b,
                                 SlopeKind p_kind = SlopeKind::kFactor,
                                 SlopeKind q_kind = SlopeKind::kFactor) {
    const bool fits = FitsBinaryEntry(p, p_kind) && FitsBinaryEntry(q, q_kind);
    if (IsKnownConstant(a.id_)) return Chain(y, q, b, BesideConstant(q_kind));
    if (IsKnownConstant(b.id_)) return Chain(y, p, a, BesideConstant(p_kind));
    Cursor<T>& open = cursor<T>;
    if (fits && TagOf((a.id_ ^ open.id) | (b.id_ ^ open.id)) == 0 &&
        open.at < open.limit) [[likely]]
      return Make(y, open.Append(EntryFor(p, SlotOf(a.id_), q, SlotOf(b.id_))));
    if (fits) return Make(y, RecordSlowly(p, a.id_, q, b.id_));
    return Make(
        y, RecordApart(Number(p), a.id_, p_kind, Number(q), b.id_, q_kind));
  }

 private:
  // Whether `id` is known at compile time to be a constant's. It costs nothing.
  TAPEFLOW_INLINE static bool IsKnownConstant(Id id) {
    return __builtin_constant_p(id) && id == kConstantId;
  }

  TAPEFLOW_INLINE static T Number(const T& slope) { return slope; }
  template <int kSign>
  TAPEFLOW_INLINE static T Number(formula::UnitSlope<kSign> /*slope*/) {
    return kSign;
  }

  // A slope of 1 needs no entry, and an inner transform's seeds make many.
  template <class Slope>
  TAPEFLOW_INLINE static bool IsOne(const Slope& slope) {
    if constexpr (std::is_same_v<Slope, double>) {
      return slope == 1 && !ieee::IsNan(slope);
    } else {
      return false;
    }
  }

  // A binary entry has no room for kinds, which most slopes do not need.
  template <class Slope>
  TAPEFLOW_INLINE static bool FitsBinaryEntry(const Slope& slope,
                                              SlopeKind kind) {
    if constexpr (ScalarType<Slope>) {
      return kind == SlopeKind::kFactor ||
             (kind != SlopeKind::kSingular && !ieee::IsZero(ToDouble(slope)));
    } else {
      return true;
    }
  }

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

  // x + c has the derivatives of x, and so shares its slot.
  TAPEFLOW_INLINE static Id Record(One /*slope*/, Id a,
                                   SlopeKind /*kind*/ = SlopeKind::kMask) {
    return a;
  }

  template <class Slope>
  TAPEFLOW_INLINE static Id Record(const Slope& slope, Id a,
                                   SlopeKind kind = SlopeKind::kMask) {
    Cursor<T>& open = cursor<T>;
    if (IsKnownConstant(a) ||
        (__builtin_constant_p(IsOne(slope)) && IsOne(slope)))
      return a;
    if (kind != SlopeKind::kSingular && TagOf(a ^ open.id) == 0 &&
        open.at < open.limit) [[likely]]
      return open.Append(
          Entry<T, 1>{{Number(slope)}, UnaryOperands(SlotOf(a), kind)});
    return RecordSlowly(Number(slope), a, kind);
  }

  // These take values, so that the caller's stay in registers.
  // NOLINTBEGIN(performance-unnecessary-value-param)
  [[gnu::noinline]] static Id RecordSlowly(T slope, Id a, SlopeKind kind) {
    if (a == kConstantId) return a;
    Recording<T>* tape = cursor<T>.tape;
    if (tape == nullptr) return kUnrecordedId;
    const Id id = tape->Append(
        Entry<T, 1>{{slope}, UnaryOperands(tape->CheckedSlot(a), kind)});
    if (kind == SlopeKind::kSingular) tape->NoteSingularEntry(id);
    return id;
  }

  // An entry for each operand, which holds the kind of its slope, and a sum.
  [[gnu::noinline]] static Id RecordApart(T p, Id a, SlopeKind p_kind, T q,
                                          Id b, SlopeKind q_kind) {
    const auto term = [](const T& slope, Id id, SlopeKind kind, Id other) {
      if (kind == SlopeKind::kFactor)
        kind = other == kConstantId ? SlopeKind::kMask : SlopeKind::kCurved;
      return IsOne(slope) ? id : RecordSlowly(slope, id, kind);
    };
    const Id first = term(p, a, p_kind, b);
    return RecordSlowly(One{}, first, One{}, term(q, b, q_kind, a));
  }

  template <class P, class Q>
  [[gnu::noinline]] static Id RecordSlowly(P p, Id a, Q q, Id b) {
    if (a == kConstantId) return IsOne(q) ? b : Record(q, b);
    if (b == kConstantId) return IsOne(p) ? a : Record(p, a);
    Recording<T>* tape = cursor<T>.tape;
    if (tape == nullptr) return kUnrecordedId;
    return tape->Append(
        EntryFor(p, tape->CheckedSlot(a), q, tape->CheckedSlot(b)));
  }
  // NOLINTEND(performance-unnecessary-value-param)
};

template <class T>
TAPEFLOW_INLINE Id IdOf(const Reverse<T>& x) {
  return Layer<Reverse<T>>::IdOf(x);
}

template <class T>
TAPEFLOW_INLINE Reverse<T> WithId(const T& value, Id id) {
  return Layer<Reverse<T>>::Make(value, id);
}

}  // namespace internal::scalar
}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_REVERSE_H_
