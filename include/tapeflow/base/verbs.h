// The derivative transforms. Each chooses an engine by the leaves of the tree
// that it differentiates by, and they nest in any order.

#ifndef TAPEFLOW_BASE_VERBS_H_
#define TAPEFLOW_BASE_VERBS_H_

#include <cstddef>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tapeflow/base/tree.h"

namespace tapeflow {

class GradientRegistry;
class Tensor;

struct GradOptions {
  // Makes it an error, and not zeros, if the output ignores an input.
  bool strict = false;
  // Null for the default registry.
  const GradientRegistry* registry = nullptr;
};

enum class JacobianMode {
  kAuto,  // Forward if the input has fewer elements than the output.
  kForward,
  kReverse,
};

struct JacobianOptions {
  JacobianMode mode = JacobianMode::kAuto;
  // Null for the default registry.
  const GradientRegistry* registry = nullptr;
};

namespace internal {

// Specialised for each type of leaf, with static ValueAndGrad, Vjp, Jvp and
// Jacobian. The last is told the type of the user's own function.
template <class Leaf>
struct Engine {
  static_assert(!std::is_same_v<Leaf, Leaf>,
                "tapeflow: the argument to differentiate by must be a Tensor "
                "or a tree of them, and a struct needs TAPEFLOW_FIELDS. For "
                "doubles, include <tapeflow/scalar.h>.");
};

// What a function goes through when it is wrapped by Checkpoint or
// CustomGradient. Specialised likewise, with a static Call.
template <class Leaf>
struct CheckpointEngine : Engine<Leaf> {};
template <class Leaf>
struct CustomGradientEngine : Engine<Leaf> {};

template <class... Trees>
inline constexpr bool kAnyHoldsTensor =
    std::disjunction_v<std::bool_constant<Holds<Tensor, Trees>()>...>;

// `double` stands for all the scalar types.
template <class... Trees>
using LeafKind = std::conditional_t<kAnyHoldsTensor<Trees...>, Tensor, double>;

template <class Tree>
using EngineFor = Engine<LeafKind<Tree>>;

// The position of `index` among kChosen, or their number if it is not there.
template <size_t... kChosen>
constexpr size_t PositionAmong(size_t index) {
  size_t position = 0;
  (void)((kChosen != index && (++position, true)) && ...);
  return position;
}

// Calls `f` on `arguments`, with those at kChosen taken from `chosen`.
template <size_t... kChosen, class F, class Chosen, class... Args>
auto CallReplacing(F& f, Chosen& chosen, Args&... arguments) {
  const auto all = std::tie(arguments...);
  const auto pick = [&]<size_t I>(std::integral_constant<size_t, I>) -> auto& {
    constexpr size_t kPosition = PositionAmong<kChosen...>(I);
    if constexpr (kPosition < sizeof...(kChosen)) {
      return std::get<kPosition>(chosen);
    } else {
      return std::get<I>(all);
    }
  };
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return f(pick(std::integral_constant<size_t, I>{})...);
  }(std::index_sequence_for<Args...>{});
}

template <class F, bool kWithValue, size_t... kChosen>
struct GradFunction {
  template <class First, class... Rest>
  auto operator()(const First& first, Rest&&... rest) const {
    auto result = Differentiate(first, rest...);
    if constexpr (kWithValue) {
      return result;
    } else {
      return std::move(result.second);
    }
  }

  template <class First, class... Rest>
  auto Differentiate(const First& first, Rest&... rest) const {
    if constexpr (sizeof...(kChosen) == 0) {
      return EngineFor<First>::ValueAndGrad(
          [&](auto& x) { return f(x, rest...); }, OwningCopy(first), options);
    } else {
      static_assert(
          ((kChosen <= sizeof...(Rest)) && ...),
          "tapeflow: Grad names an argument that the call does not have.");
      const auto all = std::tie(first, rest...);
      auto chosen = std::make_tuple(OwningCopy(std::get<kChosen>(all))...);
      auto result = EngineFor<decltype(chosen)>::ValueAndGrad(
          [&](auto& x) {
            return CallReplacing<kChosen...>(f, x, first, rest...);
          },
          std::move(chosen), options);
      if constexpr (sizeof...(kChosen) == 1) {
        return std::pair(std::move(result.first),
                         std::get<0>(std::move(result.second)));
      } else {
        return result;
      }
    }
  }

  mutable F f;
  GradOptions options;
};

template <class F>
struct JacobianFunction {
  template <class First, class... Rest>
  auto operator()(const First& first, Rest&&... rest) const {
    return EngineFor<First>::template Jacobian<F>(
        [&](auto& x) { return f(x, rest...); }, OwningCopy(first), options);
  }

  mutable F f;
  JacobianOptions options;
};

template <class F>
struct CheckpointFunction {
  template <class... Args>
  auto operator()(const Args&... args) const {
    auto arguments = std::make_tuple(OwningCopy(args)...);
    using Result = decltype(std::apply(f, std::as_const(arguments)));
    return CheckpointEngine<LeafKind<Result, Args...>>::Call(
        f, std::move(arguments));
  }

  mutable F f;
};

template <class F>
struct CustomGradientFunction {
  template <class... Args>
  auto operator()(const Args&... args) const {
    return CustomGradientEngine<LeafKind<Args...>>::Call(
        f, std::make_tuple(OwningCopy(args)...));
  }

  std::shared_ptr<F> f;
};

}  // namespace internal

// The function that gives the gradient of `f` by its first argument, as a tree
// like that argument. `f` returns one number, or a pair or tuple that starts
// with one; the rest of that is auxiliary and is not differentiated.
//
// Grad<1>(f) is by the second argument, and Grad<0, 2>(f) gives a tuple.
template <size_t... kArguments, class F>
auto Grad(F f, GradOptions options = {}) {
  return internal::GradFunction<F, false, kArguments...>{std::move(f), options};
}

// The same, giving a pair of what `f` returns and the gradient.
template <size_t... kArguments, class F>
auto ValueAndGrad(F f, GradOptions options = {}) {
  return internal::GradFunction<F, true, kArguments...>{std::move(f), options};
}

// Reverse mode: the pair of f(x) and its pullback. That takes a tree dy like
// the output, gives the tree dyᵀJ like `x`, and may be called any number of
// times.
template <class F, class Tree>
auto Vjp(F&& f, const Tree& x, GradOptions options = {}) {
  return internal::EngineFor<Tree>::Vjp(f, internal::OwningCopy(x), options);
}

// Forward mode: the pair of f(x) and its derivative J direction.
template <class F, class Tree>
auto Jvp(F&& f, const Tree& x, const std::type_identity_t<Tree>& direction,
         GradOptions options = {}) {
  return internal::EngineFor<Tree>::Jvp(f, internal::OwningCopy(x), direction,
                                        options);
}

// The function that gives the derivative of each output of `f` by each element
// of its first argument, in a shape that is the output's followed by the
// input's. If one of the two is a tree, so is the result. If both are, it is a
// vector, with a tree like the argument for each tensor of the output.
template <class F>
auto Jacobian(F f, JacobianOptions options = {}) {
  return internal::JacobianFunction<F>{std::move(f), options};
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
  const auto borrowed = [&](const auto& at) { return f(at); };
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
  return internal::CheckpointFunction<F>{std::move(f)};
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
  return internal::CustomGradientFunction<F>{std::make_shared<F>(std::move(f))};
}

}  // namespace tapeflow

#endif  // TAPEFLOW_BASE_VERBS_H_
