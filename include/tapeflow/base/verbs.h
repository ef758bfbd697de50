// The derivative transforms. Each works on tensors or on scalars, according to
// the leaves of the tree that it differentiates by, and they nest in any order.

#ifndef TAPEFLOW_BASE_VERBS_H_
#define TAPEFLOW_BASE_VERBS_H_

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include "tapeflow/base/derivative_options.h"  // IWYU pragma: export
#include "tapeflow/base/differentiator.h"
#include "tapeflow/base/mistakes.h"
#include "tapeflow/base/transformed_functions.h"
#include "tapeflow/base/tree.h"

namespace tapeflow {

// The function that gives the gradient of `f` by its first argument, as a tree
// like that argument. `f` returns one number, or a pair or tuple that starts
// with one; the rest of that is auxiliary and is not differentiated.
//
// Grad<1>(f) is by the second argument, and Grad<0, 2>(f) gives a tuple.
template <size_t... kArguments, class F>
auto Grad(F f, GradOptions options = {}) {
  return internal::Transformed<internal::GradFunction<F, false, kArguments...>,
                               F>(std::move(f), options);
}

// As Grad, but the function gives a pair of what `f` returns and the gradient.
template <size_t... kArguments, class F>
auto ValueAndGrad(F f, GradOptions options = {}) {
  return internal::Transformed<internal::GradFunction<F, true, kArguments...>,
                               F>(std::move(f), options);
}

// Grad(f, x) is a mistake for Grad(f)(x).
template <size_t..., class F, internal::NotOptions X, class... Rest>
auto Grad(const F& /*f*/, const X& /*x*/, const Rest&... /*rest*/) {
  return internal::Refuse<internal::Mistake::kNotAFunction, F>();
}
template <size_t..., class F, internal::NotOptions X, class... Rest>
auto ValueAndGrad(const F& f, const X& x, const Rest&... /*rest*/) {
  return Grad(f, x);
}

// Reverse mode: the pair of f(x) and its pullback. That takes a tree dy like
// the output, gives the tree dyᵀJ like `x`, and may be called any number of
// times.
template <class F, class Tree>
auto Vjp(F&& f, const Tree& x, GradOptions options = {}) {
  constexpr auto kMistake =
      internal::MistakeInDerivative<internal::Derivative::kVjp,
                                    std::remove_reference_t<F>, Tree>();
  if constexpr (kMistake != internal::Mistake::kNone) {
    return internal::Refuse<kMistake, F>();
  } else {
    return internal::DifferentiatorFor<Tree>::Vjp(f, internal::OwningCopy(x),
                                                  options);
  }
}

// Forward mode: the pair of f(x) and its derivative J direction.
template <class F, class Tree>
auto Jvp(F&& f, const Tree& x, const std::type_identity_t<Tree>& direction,
         GradOptions options = {}) {
  constexpr auto kMistake =
      internal::MistakeInDerivative<internal::Derivative::kJvp,
                                    std::remove_reference_t<F>, Tree>();
  if constexpr (kMistake != internal::Mistake::kNone) {
    return internal::Refuse<kMistake, F>();
  } else {
    return internal::DifferentiatorFor<Tree>::Jvp(f, internal::OwningCopy(x),
                                                  direction, options);
  }
}

// The function that gives the derivative of each output of `f` by each element
// of its first argument, in a shape that is the output's followed by the
// input's. If one of the two is a tree, so is the result. If both are, it is a
// vector, with a tree like the argument for each tensor of the output.
template <class F>
auto Jacobian(F f, JacobianOptions options = {}) {
  return internal::Transformed<internal::JacobianFunction<F>, F>(std::move(f),
                                                                 options);
}

// The Jacobian of the gradient.
template <class F>
auto Hessian(F f, JacobianOptions options = {}) {
  return Jacobian(Grad(std::move(f), {.registry = options.registry}), options);
}

// The Hessian of `f` at `x` times `direction`, for the cost of a few gradients.
template <class F, class Tree>
auto Hvp(F&& f, const Tree& x, const std::type_identity_t<Tree>& direction,
         GradOptions options = {}) {
  const auto borrowed = [&](const auto& at) -> decltype(f(at)) {
    return f(at);
  };
  return Jvp(Grad(borrowed, options), x, direction,
             {.registry = options.registry})
      .second;
}

// The same function, except that a tape keeps only its arguments and captures,
// and it runs again for the gradient.
//
// On tensors `f` is traced at each call under a transform, and so cannot read
// values; its random draws are replayed. On scalars a copy of `f` is called
// again, so what it refers to must be alive and unchanged then.
template <class F>
auto Checkpoint(F f) {
  return internal::Transformed<internal::CheckpointFunction<F>, F>(
      std::move(f));
}

// Gives a function a gradient of your own. `f` returns a pair of its result and
// a pullback, which takes the result's gradient dy and returns the argument's,
// or for several arguments a tuple of them:
//
//   auto cube = CustomGradient([](const Tensor& x) {
//     auto pullback = [x](const Tensor& dy) { return 3 * x * x * dy; };
//     return std::pair(x * x * x, pullback);
//   });
//
// Forward mode and higher orders follow if the pullback is linear in dy and is
// written in differentiable ops. A pullback that needs the result of a body
// that is not should take it as a second parameter, (dy, y).
//
// On tensors `f` is called again for each gradient, with the same random draws
// and values of variables, so what it captures must still be alive then.
// Anything differentiated must be an argument. On scalars `f` gets the values
// beneath the active ones, so it may call code that knows only `double`.
template <class F>
auto CustomGradient(F f) {
  return internal::Transformed<internal::CustomGradientFunction<F>, F>(
      std::make_shared<F>(std::move(f)));
}

}  // namespace tapeflow

#endif  // TAPEFLOW_BASE_VERBS_H_
