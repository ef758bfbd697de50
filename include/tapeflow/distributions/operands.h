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
    return [](const auto& x) { return static_cast<scalar::Deepest<Xs...>>(x); };
  }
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

// `y`, or NaN where the parameters are not valid. A product, unlike a choice,
// makes the derivatives NaN too.
template <class Truth, class T>
T NanUnless(const Truth& is_valid, const T& y) {
  return y * Where(is_valid, Like(y, 1), ieee::Nan());
}

}  // namespace tapeflow::internal::distribution

#endif  // TAPEFLOW_DISTRIBUTIONS_OPERANDS_H_
