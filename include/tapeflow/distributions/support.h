// What all distributions of one variable do outside their support, and with
// parameters that are not valid.
//
// A law is a struct of parameters of type T, with these functions:
//   IsValid()          whether the parameters are
//   Bounds()           its Support, unless that is the whole line
//   LogDensity(x)      for an x within the support
//   LogTail(x, tail)   likewise

#ifndef TAPEFLOW_DISTRIBUTIONS_SUPPORT_H_
#define TAPEFLOW_DISTRIBUTIONS_SUPPORT_H_

#include <cstdint>

#include "tapeflow/base/float_class.h"
#include "tapeflow/distributions/operands.h"
#include "tapeflow/special.h"

namespace tapeflow::internal::distribution {

// P(X ≤ x), or P(X > x).
enum class Tail : uint8_t { kLower, kUpper };

constexpr Tail OtherTail(Tail tail) {
  return tail == Tail::kLower ? Tail::kUpper : Tail::kLower;
}

template <class T>
struct Support {
  T low;
  T high;
  T inner;  // A point within it, to stand for those outside.
  bool has_low = true;
  bool has_high = true;
  bool is_discrete = false;
};

// From 0 up, in the precision of `like`.
template <class T>
Support<T> HalfLine(const T& like, bool has_zero) {
  return {Like(like, 0), Like(like, ieee::Infinity()), Like(like, 1), has_zero,
          false};
}

template <class T>
Support<T> CountsUpTo(const T& high, bool has_high) {
  return {Like(high, 0), high, Like(high, 0), true, has_high, true};
}

// A NaN is neither below nor above a support, so it reaches the law.
template <class Law, class T>
TAPEFLOW_INLINE T LogDensityOf(const Law& law, const T& x) {
  if constexpr (requires { law.Bounds(); }) {
    const Support<T> support = law.Bounds();
    // A count has no derivative.
    const T at = support.is_discrete ? Floor(x) : x;
    auto is_outside =
        AnyOf(support.has_low ? x < support.low : x <= support.low,
              support.has_high ? x > support.high : x >= support.high);
    if (support.is_discrete) is_outside = AnyOf(is_outside, at < x);
    return NanUnless(
        law.IsValid(),
        Where(is_outside, -ieee::Infinity(),
              law.LogDensity(Where(is_outside, support.inner, at))));
  } else {
    return NanUnless(law.IsValid(), law.LogDensity(x));
  }
}

// At an end of the support, the tail that holds everything comes from the law,
// and so has the slopes of the points within.
template <class Law, class T>
T LogTailOf(const Law& law, const T& x, Tail tail) {
  if constexpr (requires { law.Bounds(); }) {
    const Support<T> support = law.Bounds();
    const bool is_lower = tail == Tail::kLower;
    const bool asks_low = support.is_discrete || (support.has_low && !is_lower);
    const bool asks_high = !support.is_discrete && support.has_high && is_lower;
    const auto is_below = asks_low ? x < support.low : x <= support.low;
    const auto is_above = asks_high ? x > support.high : x >= support.high;
    const T at = Where(AnyOf(is_below, is_above), support.inner,
                       support.is_discrete ? Floor(x) : x);
    return NanUnless(
        law.IsValid(),
        Where(is_lower ? is_below : is_above, -ieee::Infinity(),
              Where(is_lower ? is_above : is_below, 0, law.LogTail(at, tail))));
  } else {
    return NanUnless(law.IsValid(), law.LogTail(x, tail));
  }
}

template <template <class> class Law, class X, class... Parameters>
auto LogDensityAt(const char* who, const X& x, const Parameters&... each) {
  const auto promote = PromotionOf(who, x, each...);
  return Demoted(
      promote,
      LogDensityOf(Law<decltype(promote(x))>{promote(each)...}, promote(x)));
}

template <template <class> class Law, class X, class... Parameters>
auto LogTailAt(const char* who, Tail tail, const X& x,
               const Parameters&... each) {
  const auto promote = PromotionOf(who, x, each...);
  return Demoted(promote, LogTailOf(Law<decltype(promote(x))>{promote(each)...},
                                    promote(x), tail));
}

}  // namespace tapeflow::internal::distribution

#endif  // TAPEFLOW_DISTRIBUTIONS_SUPPORT_H_
