// What a slope that is zero, or not finite, says about its op.
//
// In the chain rule zero times infinity is zero, with one exception. At a
// singular point an op's value is finite and its slope is not, as with √ at 0.
// A later slope that merely happens to be zero, as that of cos at 0, leaves the
// derivative undetermined, and so gives NaN. A mask still gives zero.

#ifndef TAPEFLOW_SCALAR_SLOPE_KIND_H_
#define TAPEFLOW_SCALAR_SLOPE_KIND_H_

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tapeflow/base/activation.h"
#include "tapeflow/base/arithmetic.h"
#include "tapeflow/base/elementary.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/base/piecewise.h"
#include "tapeflow/base/rounding.h"
#include "tapeflow/base/special_families.h"
#include "tapeflow/scalar/active.h"

namespace tapeflow::internal::scalar {

enum class SlopeKind : uint8_t {
  // If the slope is zero, the op is constant in this operand nearby.
  kMask,
  // If the slope is zero, that says nothing about the points nearby.
  kCurved,
  // The op is at a singular point.
  kSingular,
  // If the slope is zero, the op is constant in this operand while the other is
  // fixed. That masks, unless the other has passed a singular point too: x √x
  // has slope 0 at 0, and √x √x has slope 1.
  kFactor,
};

constexpr SlopeKind BesideConstant(SlopeKind kind) {
  return kind == SlopeKind::kFactor ? SlopeKind::kMask : kind;
}

// Whether an op with this value is singular if its slope is not finite. Beside
// a huge value, as that of x⁻² at 1e-110, such a slope has only overflowed.
TAPEFLOW_INLINE bool IsModerate(double value) {
  return ieee::IsFinite(value) && std::fabs(value) < 1e150;
}

TAPEFLOW_INLINE bool IsSingularPoint(double value, double slope) {
  return !ieee::IsFinite(slope) && IsModerate(value);
}

template <class Op, class... Ops>
concept OneOf = (std::is_same_v<Op, Ops> || ...);

// The kind of `slope`, which is that of y = Op(a, b) in operand I, for the
// layer A.
template <class Op, int I, class A, class T, class Slope>
TAPEFLOW_INLINE SlopeKind KindOf(const formula::Point<T>& p,
                                 const Slope& slope) {
  namespace f = formula;
  using enum SlopeKind;
  if constexpr (!ScalarType<Slope> ||
                OneOf<Op, f::Fmax, f::Fmin, f::Fmod, f::Remainder, f::Ldexp,
                      f::Mod, f::Relu, f::LeakyRelu, f::Maximum, f::Minimum,
                      f::Clamp> ||
                (OneOf<Op, f::CopySign> && I == 1)) {
    return kMask;
  } else if constexpr (OneOf<Op, f::Mul, f::Div, f::Fma, f::Atan2> ||
                       (OneOf<Op, f::ChainMul> && Forward<A>)) {
    return kFactor;
  } else if constexpr (OneOf<Op, f::ChainMul>) {
    // Zero times infinity is zero only while the zero stays. A Dual knows
    // that already, from the op whose slope the infinity is.
    if (!ieee::IsNan(ToDouble(p.a) * ToDouble(p.b))) [[likely]]
      return kFactor;
    if (!ieee::IsZero(ToDouble(p.y))) return kFactor;
    return ieee::IsZero(ToDouble(slope)) ? kMask : kSingular;
  } else if constexpr (OneOf<Op, f::Fdim>) {
    return ToDouble(p.a) == ToDouble(p.b) ? kCurved : kMask;
  } else if constexpr (OneOf<Op, f::LogAddExp>) {
    // An operand of -∞ has no weight.
    return ieee::IsInfinite(ToDouble(p.a) - ToDouble(p.b)) ? kMask : kCurved;
  } else if constexpr (f::IsCostly<Op>) {
    return IsSingularPoint(ToDouble(p.y), ToDouble(slope)) ? kSingular
                                                           : kCurved;
  } else if constexpr (OneOf<Op, f::Hypot>) {
    // It is the second derivative that is not finite at the origin.
    return ieee::IsZero(ToDouble(p.y)) ? kSingular : kCurved;
  } else if constexpr (OneOf<Op, f::Sqrt, f::Cbrt, f::Pow, f::Asin, f::Acos,
                             f::Acosh>) {
    if (IsSingularPoint(ToDouble(p.y), ToDouble(slope))) [[unlikely]]
      return kSingular;
    // a⁰, 0ᵇ and 1ᵇ are constant.
    return OneOf<Op, f::Pow> && (I == 1 || ieee::IsZero(ToDouble(p.b)))
               ? kFactor
               : kCurved;
  } else {
    return kCurved;
  }
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_SLOPE_KIND_H_
