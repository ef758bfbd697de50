// Reverse mode: a number whose operations record onto its thread's open tape.

#ifndef TAPEFLOW_SCALAR_REVERSE_H_
#define TAPEFLOW_SCALAR_REVERSE_H_

#include <type_traits>

#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/link.h"
#include "tapeflow/scalar/recording.h"
#include "tapeflow/scalar/scaled_link.h"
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
  internal::scalar::Link<T> link_;
};

// What Grad passes for a `double`.
using Real = Reverse<double>;

namespace internal::scalar {

template <class T>
struct Layer<Reverse<T>> {
  using A = Reverse<T>;

  TAPEFLOW_INLINE static A Make(const T& value, Link<T> link) {
    A result = Copied(value);
    result.link_ = link;
    return result;
  }
  TAPEFLOW_INLINE static A Copy(const A& a) { return Make(a.value_, a.link_); }
  TAPEFLOW_INLINE static Link<T> LinkOf(const A& a) { return a.link_; }
  TAPEFLOW_INLINE static bool IsConstant(const A& a) {
    return a.link_.id == kConstantId;
  }

  template <class Slope>
  TAPEFLOW_INLINE static A Chain(const T& y, const Slope& slope, const A& a,
                                 SlopeKind kind = SlopeKind::kMask) {
    return Make(y, Link<T>::Unary(slope, a.link_, kind));
  }

  template <class P, class Q>
  TAPEFLOW_INLINE static A Chain(const T& y, const P& p, const A& a, const Q& q,
                                 const A& b,
                                 SlopeKind p_kind = SlopeKind::kFactor,
                                 SlopeKind q_kind = SlopeKind::kFactor) {
    using L = Link<T>;
    if (IsKnownConstant(a.link_.id))
      return Chain(y, q, b, BesideConstant(q_kind));
    if (IsKnownConstant(b.link_.id))
      return Chain(y, p, a, BesideConstant(p_kind));
    if (FitsBinaryEntry(p, p_kind) && FitsBinaryEntry(q, q_kind)) [[likely]]
      return Make(y, L::Binary(p, a.link_, q, b.link_));
    return Make(y, L::Apart(L::Number(p), a.link_, p_kind, L::Number(q),
                            b.link_, q_kind));
  }
};

template <class T>
TAPEFLOW_INLINE Link<T> LinkOf(const Reverse<T>& x) {
  return Layer<Reverse<T>>::LinkOf(x);
}

// The id of a slot that has exactly the derivatives of `x`. It may have to be
// recorded, anew at each call.
template <class T>
TAPEFLOW_INLINE Id IdOf(const Reverse<T>& x) {
  return LinkOf(x).Settle();
}

template <class T>
TAPEFLOW_INLINE Reverse<T> WithId(const T& value, Id id) {
  return Layer<Reverse<T>>::Make(value, {id});
}

}  // namespace internal::scalar
}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_REVERSE_H_
