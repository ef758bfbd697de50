// Forward mode: a number that carries its derivatives along some directions.

#ifndef TAPEFLOW_SCALAR_DUAL_H_
#define TAPEFLOW_SCALAR_DUAL_H_

#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/lanes.h"
#include "tapeflow/scalar/operators.h"
#include "tapeflow/scalar/slope_kind.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow {
namespace internal::scalar {

// The Origin of this thread's newest transform on the Dual type A.
template <class A>
TAPEFLOW_SHARED constinit inline thread_local Origin running_origin = kByHand;

[[noreturn, gnu::noinline, gnu::cold]] inline void ThrowMixedTangents() {
  throw MixingError(
      ErrorCode::kFailedPrecondition,
      "a Dual has tangents that are not its transform's, and their derivatives "
      "would mix. If it was kept from an earlier call or seeded by hand, "
      "StopGradient(x) makes it a constant. If it is an outer transform's, "
      "lift the inner point to the outer type T, as in Jvp(g, T(1), T(1))");
}

}  // namespace internal::scalar

// A value of type T, which is `double` or another active scalar, and its
// derivatives along kDirections directions. Doubles share SIMD vectors, so a
// multiple of 8 directions costs least. Jvp passes a Dual<double>.
template <class T, int kDirections = 1>
class TAPEFLOW_SHARED Dual
    : public internal::scalar::ActiveBase<Dual<T, kDirections>> {
  static_assert(internal::scalar::ScalarType<T> && kDirections >= 1,
                "tapeflow: Dual holds a double or an active scalar, and at "
                "least one direction.");

 public:
  using Value = T;

  // Zero.
  constexpr Dual() = default;
  // A constant.
  template <internal::scalar::Within<T> U>
  constexpr Dual(const U& value)  // NOLINT(google-explicit-constructor)
      : value_(static_cast<T>(value)) {}
  // A value and its derivatives. Dual<double>(x, 1) is an input to
  // differentiate by, whose results hold their derivatives in tangent(). While
  // a transform runs on this type and thread, the tangents count as its own.
  constexpr Dual(const T& value, const T& tangent)
    requires(kDirections == 1)
      : value_(value) {
    if (std::is_constant_evaluated()) {
      tangents_.set(0, tangent);
      if (tangent != 0) origin_ = internal::scalar::kByHand;
    } else {
      set_tangent(0, tangent);
    }
  }
  Dual(const T& value, const std::array<T, kDirections>& tangents)
    requires(kDirections > 1)
      : value_(value) {
    for (int i = 0; i < kDirections; ++i) set_tangent(i, tangents[i]);
  }

  // The number without this layer of derivatives. ToDouble takes off them all.
  constexpr const T& value() const { return value_; }
  // The derivative along a direction. Both throw unless that is from 0 to
  // kDirections - 1. Reading also throws if two transforms' tangents have met.
  T tangent(int direction = 0) const {
    if (internal::scalar::IsMixed(origin_))
      internal::scalar::ThrowMixedTangents();
    return tangents_.get(Checked(direction));
  }
  void set_tangent(int direction, const T& tangent) {
    namespace scalar = internal::scalar;
    tangents_.set(Checked(direction), tangent);
    if (origin_ == 0 && !scalar::IsStructuralZero(tangent))
      origin_ = scalar::running_origin<Dual>;
    if (scalar::IsSingularPoint(ToDouble(value_), ToDouble(tangent)))
        [[unlikely]]
      origin_ |= scalar::kTainted;
  }

  // Drops the derivatives.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  constexpr explicit operator Number() const {
    return static_cast<Number>(ToDouble(value_));
  }

 private:
  friend struct internal::scalar::Layer<Dual>;

  TAPEFLOW_INLINE Dual(const T& value, internal::scalar::Unset unset,
                       internal::scalar::Origin origin)
      : value_(value), tangents_(unset), origin_(origin) {}

  static int Checked(int direction) {
    if (direction < 0 || direction >= kDirections) ThrowNoSuch(direction);
    return direction;
  }
  [[noreturn, gnu::noinline]] static void ThrowNoSuch(int direction) {
    internal::ThrowError(ErrorCode::kOutOfRange, "Dual",
                         "there is no direction ", direction, " among ",
                         kDirections);
  }

  T value_ = {};
  internal::scalar::Lanes<T, kDirections> tangents_;
  internal::scalar::Origin origin_ = 0;
};

namespace internal::scalar {

template <class T, int kCount>
struct Layer<Dual<T, kCount>> {
  using A = Dual<T, kCount>;
  static constexpr int kDirections = kCount;

  // These follow slope_kind.h. A value is tainted from a singular point until
  // it meets a mask. If no operand is tainted, an infinite tangent has only
  // overflowed, and any zero absorbs it.
  template <class Slope>
  TAPEFLOW_INLINE static A Chain(const T& y, const Slope& slope, const A& a,
                                 SlopeKind kind = SlopeKind::kMask) {
    A result(y, Unset(), Passed(a, kind));
    result.tangents_.Assign(
        slope, a.tangents_, IsTainted(a), [&]() TAPEFLOW_INLINE_LAMBDA {
          if (!IsTainted(a)) [[likely]]
            return true;
          if (kind == SlopeKind::kMask && IsZeroSlope(slope))
            result.origin_ ^= kTainted;
          return kind == SlopeKind::kMask;
        });
    return result;
  }

  template <class P, class Q>
  TAPEFLOW_INLINE static A Chain(const T& y, const P& p, const A& a, const Q& q,
                                 const A& b,
                                 SlopeKind p_kind = SlopeKind::kFactor,
                                 SlopeKind q_kind = SlopeKind::kFactor) {
    A result(y, Unset(), Passed(a, p_kind) | Passed(b, q_kind));
    result.tangents_.Assign(
        p, a.tangents_, q, b.tangents_, IsTainted(result),
        [&]() TAPEFLOW_INLINE_LAMBDA {
          if (!IsTainted(result)) [[likely]]
            return std::pair(true, true);
          if (IsTainted(a) != IsTainted(b) &&
              (IsTainted(a) ? Masks(p_kind, b) && IsZeroSlope(p)
                            : Masks(q_kind, a) && IsZeroSlope(q)))
            result.origin_ ^= kTainted;
          return std::pair(Masks(p_kind, b), Masks(q_kind, a));
        });
    return result;
  }

  // a b with no regard for the zero rule.
  TAPEFLOW_INLINE static A PlainProduct(const A& a, const A& b) {
    A result(a.value_ * b.value_, Unset(), a.origin_ | b.origin_);
    result.tangents_.AssignPlainSum(b.value_, a.tangents_, a.value_,
                                    b.tangents_);
    return result;
  }

  TAPEFLOW_INLINE static A Copy(const A& a) {
    A result(Copied(a.value_), Unset(), a.origin_);
    for (int i = 0; i < kCount; ++i)
      result.tangents_.set(i, Copied(a.tangents_.get(i)));
    return result;
  }

  // `value` with a unit tangent in `direction`, or none if that is out of
  // range.
  TAPEFLOW_INLINE static A AlongAxis(const T& value, int64_t direction,
                                     Origin origin) {
    A result(value, Unset(), origin);
    result.tangents_.AssignAxis(direction);
    return result;
  }

  // A tangent of zero can hide a singular point, as in √(x²) at 0.
  TAPEFLOW_INLINE static bool IsConstant(const A& a) {
    for (int i = 0; i < kCount; ++i) {
      if (!IsStructuralZero(a.tangents_.get(i))) return false;
    }
    return (a.origin_ & kTainted) == 0;
  }

  // Unchecked: only for an output that ForwardPass::Check has accepted.
  TAPEFLOW_INLINE static T Tangent(const A& a, int direction) {
    return a.tangents_.get(direction);
  }

  TAPEFLOW_INLINE static Origin OriginOf(const A& a) { return a.origin_; }
  // For a rule that sets its results' tangents itself. It first gives them the
  // OR of its operands' origins.
  TAPEFLOW_INLINE static void AddOrigin(A& a, Origin origin) {
    a.origin_ |= origin;
  }

 private:
  TAPEFLOW_INLINE static bool IsTainted(const A& a) {
    return (a.origin_ & kTainted) != 0;
  }

  // The origin of `a` after an op.
  TAPEFLOW_INLINE static Origin Passed(const A& a, SlopeKind kind) {
    if (kind == SlopeKind::kSingular && a.origin_ != 0) [[unlikely]]
      return a.origin_ | kTainted;
    return a.origin_;
  }

  // Whether a slope of this kind is a mask if it is zero.
  TAPEFLOW_INLINE static bool Masks(SlopeKind kind, const A& other) {
    return kind == SlopeKind::kMask ||
           (kind == SlopeKind::kFactor && !IsTainted(other));
  }
};

// The union of the origins in a range of Duals.
template <class Range>
Origin OriginOfEach(const Range& duals) {
  Origin origin = 0;
  for (const auto& x : duals)
    origin |= Layer<typename Range::value_type>::OriginOf(x);
  return origin;
}

// One run of a function on the Dual type A. For its lifetime, tangents that are
// set on this thread get an origin that no others have.
template <Forward A>
class ForwardPass {
 public:
  TAPEFLOW_INLINE ForwardPass()
      : outer_(std::exchange(running_origin<A>, origin_)) {}
  ForwardPass(const ForwardPass&) = delete;
  ForwardPass& operator=(const ForwardPass&) = delete;
  TAPEFLOW_INLINE ~ForwardPass() { running_origin<A> = outer_; }

  static bool IsRunning() { return running_origin<A> != kByHand; }

  Origin origin() const { return origin_; }

  // Throws if tangents from elsewhere have reached `output`.
  TAPEFLOW_INLINE void Check(const A& output) const {
    if ((Layer<A>::OriginOf(output) & ~(origin_ | kTainted)) != 0)
      ThrowMixedTangents();
  }

 private:
  Origin origin_ = NewOrigin();
  Origin outer_;
};

}  // namespace internal::scalar
}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_DUAL_H_
