#ifndef TAPEFLOW_SCALAR_WHERE_H_
#define TAPEFLOW_SCALAR_WHERE_H_

#include <concepts>

#include "tapeflow/scalar/active.h"

namespace tapeflow {

// `condition ? if_true : if_false`, for numbers and scalars of any types that
// mix. Under Trace it is no branch, so one compiled function serves both sides.
// An ∞ or NaN on the side not chosen reaches neither value nor derivative.
template <std::integral Truth, class X, class Y>
  requires internal::scalar::Mixable<X, Y> ||
           (internal::scalar::Plain<X> && internal::scalar::Plain<Y>)
TAPEFLOW_INLINE
    auto Where(Truth condition, const X& if_true, const Y& if_false) {
  using A = internal::scalar::Deepest<X, Y>;
  if (condition) return static_cast<A>(if_true);
  return static_cast<A>(if_false);
}

// The same on a comparison of Symbols. It is declared here, so that a model
// that includes no other header finds it when it is traced.
template <class Condition, class X, class Y>
  requires Condition::kIsCondition
auto Where(const Condition& condition, const X& if_true, const Y& if_false) {
  return condition.Choose(if_true, if_false);
}

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_WHERE_H_
