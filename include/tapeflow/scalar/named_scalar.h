#ifndef TAPEFLOW_SCALAR_NAMED_SCALAR_H_
#define TAPEFLOW_SCALAR_NAMED_SCALAR_H_

#include "tapeflow/scalar/scalar_tree.h"

namespace tapeflow::internal::scalar {

// The scalar type that a function which is not a template takes, or else void.
template <class F>
struct NamedScalar {
  using Type = void;
};
template <class R, class First, class... Rest, bool kNoexcept>
struct NamedScalar<R (*)(First, Rest...) noexcept(kNoexcept)> {
  using Type = LeafOf<First>;
};
template <class R, class C, class... Args, bool kNoexcept>
struct NamedScalar<R (C::*)(Args...) noexcept(kNoexcept)>
    : NamedScalar<R (*)(Args...)> {};
template <class R, class C, class... Args, bool kNoexcept>
struct NamedScalar<R (C::*)(Args...) const noexcept(kNoexcept)>
    : NamedScalar<R (*)(Args...)> {};
template <class F>
  requires requires { &F::operator(); }
struct NamedScalar<F> : NamedScalar<decltype(&F::operator())> {};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_NAMED_SCALAR_H_
