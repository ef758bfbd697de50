// What lets one formula serve numbers, active scalars and tensors. The
// arguments of a call are first brought to one type, which formulas name T.

#ifndef TAPEFLOW_DISTRIBUTIONS_OPERANDS_H_
#define TAPEFLOW_DISTRIBUTIONS_OPERANDS_H_

#include <concepts>
#include <numbers>
#include <type_traits>

#include "tapeflow/base/float_class.h"
#include "tapeflow/distributions/tensor_steps.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/where.h"
#include "tapeflow/special.h"

namespace tapeflow::internal::distribution {

inline constexpr double kLogPi = 1.1447298858494001741;
inline constexpr double kHalfLogTwoPi = (std::numbers::ln2 + kLogPi) / 2;

template <class T>
concept IsTensor = std::same_as<T, Tensor>;

template <class X>
const Tensor* TensorOrNull([[maybe_unused]] const X& x) {
  static_assert(IsTensor<X> || std::is_arithmetic_v<X>,
                "tapeflow: beside a tensor, a distribution takes only tensors "
                "and plain numbers.");
  if constexpr (IsTensor<X>) {
    return &x;
  } else {
    return nullptr;
  }
}

// A function that brings each of `all` to their common type.
template <class... Xs>
auto PromotionOf([[maybe_unused]] const char* who,
                 [[maybe_unused]] const Xs&... all) {
  if constexpr ((IsTensor<Xs> || ...)) {
    return TensorPromotion(who, {TensorOrNull(all)...});
  } else {
    static_assert(
        ((scalar::ScalarType<Xs> || std::is_arithmetic_v<Xs>) && ...),
        "tapeflow: on scalars, a distribution of one variable takes one point "
        "at a time. Add up the log densities in a loop, or use tensors.");
    return [](const auto& x) { return static_cast<scalar::Deepest<Xs...>>(x); };
  }
}

// A result of operands that `promote` made, in the type that they had.
template <class Promotion, class T>
TAPEFLOW_INLINE T Demoted(const Promotion& /*promote*/, T result) {
  return result;
}
template <class T>
T Demoted(const TensorPromotion& promote, const T& result) {
  return promote.Round(result);
}

// `value` as a constant in the precision of `x`.
template <scalar::ScalarType T>
T Like(const T& /*x*/, double value) {
  return value;
}

// && and || with no branch. Traced scalars spell them & and |.
template <class Truth, class... Rest>
Truth AllOf(const Truth& first, const Rest&... rest) {
  if constexpr (requires { Truth::kIsCondition; }) {
    return (first & ... & rest);
  } else {
    return (first && ... && rest);
  }
}

template <class Truth, class... Rest>
Truth AnyOf(const Truth& first, const Rest&... rest) {
  if constexpr (requires { Truth::kIsCondition; }) {
    return (first | ... | rest);
  } else {
    return (first || ... || rest);
  }
}

template <class T>
auto IsPositive(const T& x) {
  return AllOf(x > 0, IsFinite(x));
}

template <class T>
auto IsProbability(const T& p) {
  return AllOf(p >= 0, p <= 1);
}

// Where, between the results of two functions. For a plain bool only the chosen
// one is called. Tensors and traced scalars call both.
template <class T, class Truth, class IfTrue, class IfFalse>
TAPEFLOW_INLINE T Either(const Truth& condition, IfTrue if_true,
                         IfFalse if_false) {
  if constexpr (std::same_as<Truth, bool>) {
    if (condition) return if_true();
    return if_false();
  } else {
    const T first = if_true();
    return Where(condition, first, if_false());
  }
}

// f(a). If `a` is a constant of an active type, as every count is, `f` runs on
// its value and works out no slopes.
template <class T, class F>
T OfParameter(const T& a, F f) {
  if constexpr (scalar::Active<T> && !scalar::Symbolic<T>) {
    if (scalar::Layer<T>::IsConstant(a)) return OfParameter(a.value(), f);
  }
  return f(a);
}

// `y`, or NaN where the parameters are not valid. A product, unlike a choice,
// makes the derivatives NaN too.
template <class Truth, class T>
TAPEFLOW_INLINE T NanUnless(const Truth& is_valid, const T& y) {
  if constexpr (std::same_as<Truth, bool>) {
    if (is_valid) return y;
  }
  return y * Where(is_valid, Like(y, 1), ieee::Nan());
}

}  // namespace tapeflow::internal::distribution

#endif  // TAPEFLOW_DISTRIBUTIONS_OPERANDS_H_
