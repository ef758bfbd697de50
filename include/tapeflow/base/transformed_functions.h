// The functions that Grad, Jacobian, Checkpoint and CustomGradient return.

#ifndef TAPEFLOW_BASE_TRANSFORMED_FUNCTIONS_H_
#define TAPEFLOW_BASE_TRANSFORMED_FUNCTIONS_H_

#include <cstddef>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tapeflow/base/derivative_options.h"
#include "tapeflow/base/differentiator.h"
#include "tapeflow/base/mistakes.h"
#include "tapeflow/base/tree.h"

namespace tapeflow::internal {

template <class T>
concept NotOptions = !std::is_convertible_v<const T&, GradOptions>;

// The position of `index` among kChosen, or their number if it is not there.
template <size_t... kChosen>
constexpr size_t PositionAmong(size_t index) {
  size_t position = 0;
  (void)((kChosen != index && (++position, true)) && ...);
  return position;
}

// Argument kIndex of a call, in which those at kChosen come from `chosen`.
template <size_t kIndex, size_t... kChosen, class Chosen, class Argument>
auto& Pick(Chosen& chosen, Argument& argument) {
  constexpr size_t kPosition = PositionAmong<kChosen...>(kIndex);
  if constexpr (kPosition < sizeof...(kChosen)) {
    return std::get<kPosition>(chosen);
  } else {
    return argument;
  }
}

template <size_t... kChosen, class F, class Chosen, class... Args>
auto CallReplacing(F& f, Chosen& chosen, Args&... arguments) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return f(Pick<I, kChosen...>(chosen, arguments)...);
  }(std::index_sequence_for<Args...>{});
}

template <size_t kIndex, class Tuple>
using OwnedAt = Owned<std::remove_cvref_t<std::tuple_element_t<kIndex, Tuple>>>;

// The mistake in differentiating by all of these at once.
template <class... Trees>
constexpr Mistake MistakeInPoints() {
  if constexpr (kAnyHoldsTensor<Trees...>) {
    return (kAnyHoldsTensor<Trees> && ...) ? Mistake::kNone
                                           : Mistake::kMixedLeaves;
  } else {
    return FirstOf({kMistakeInPoint<Trees>...});
  }
}

// The mistake in the gradient of an F by those at kChosen among Arguments,
// which is a tuple of references.
template <class F, class Arguments, size_t... kChosen, size_t... I>
constexpr Mistake MistakeInGradBy(std::index_sequence<I...> /*all*/) {
  if constexpr (((kChosen >= sizeof...(I)) || ...)) {
    return Mistake::kNoSuchArgument;
  } else if constexpr (constexpr Mistake kMistake =
                           MistakeInPoints<OwnedAt<kChosen, Arguments>...>();
                       kMistake != Mistake::kNone) {
    return kMistake;
  } else {
    using Chosen = std::tuple<OwnedAt<kChosen, Arguments>...>;
    using D = DifferentiatorFor<Chosen>;
    using Inputs = typename D::template Input<Derivative::kGradient, F, Chosen>;
    return D::template MistakeInUse<
        typename D::ReturnsTarget, F,
        decltype(Pick<I, kChosen...>(
            std::declval<const Inputs&>(),
            std::declval<std::tuple_element_t<I, Arguments>>()))...>();
  }
}

template <class F, bool kWithValue, size_t... kChosen>
struct GradFunction {
  using Differentiated = F;
  using By = std::conditional_t<sizeof...(kChosen) == 0, std::index_sequence<0>,
                                std::index_sequence<kChosen...>>;

  template <class... Nothing>
    requires(sizeof...(Nothing) == 0)
  auto operator()(const Nothing&... /*nothing*/) const {
    return Refuse<Mistake::kNoSuchArgument, F>();
  }

  template <class First, class... Rest>
  auto operator()(const First& first, Rest&&... rest) const {
    constexpr Mistake kMistake = MistakeIn<First, Rest&...>();
    if constexpr (kMistake != Mistake::kNone) {
      using Gradient =
          std::conditional_t<sizeof...(kChosen) == 0, Owned<First>, StandIn>;
      return Refuse<
          kMistake, F,
          std::conditional_t<kWithValue, std::pair<LeafKind<First>, Gradient>,
                             Gradient>>();
    } else if constexpr (kWithValue) {
      return Differentiate(first, rest...);
    } else {
      return Differentiate(first, rest...).second;
    }
  }

  template <class First, class... Rest>
  static constexpr Mistake MistakeIn() {
    if constexpr (sizeof...(kChosen) == 0) {
      return MistakeInDerivative<Derivative::kGradient, F, First, Rest...>();
    } else {
      return MistakeInGradBy<F, std::tuple<const First&, Rest...>, kChosen...>(
          std::index_sequence_for<First, Rest...>());
    }
  }

  template <class First, class... Rest>
  auto Differentiate(const First& first, Rest&... rest) const {
    if constexpr (sizeof...(kChosen) == 0) {
      return DifferentiatorFor<First>::ValueAndGrad(
          [&](auto& x) { return f(x, rest...); }, OwningCopy(first), options);
    } else {
      const auto all = std::tie(first, rest...);
      auto chosen = std::make_tuple(OwningCopy(std::get<kChosen>(all))...);
      auto result = DifferentiatorFor<decltype(chosen)>::ValueAndGrad(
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
  using Differentiated = F;

  template <class First, class... Rest>
  auto operator()(const First& first, Rest&&... rest) const {
    constexpr Mistake kMistake =
        MistakeInDerivative<Derivative::kJacobian, F, First, Rest&...>();
    if constexpr (kMistake != Mistake::kNone) {
      return Refuse<kMistake, F>();
    } else {
      return DifferentiatorFor<First>::template Jacobian<F>(
          [&](auto& x) { return f(x, rest...); }, OwningCopy(first), options);
    }
  }

  mutable F f;
  JacobianOptions options;
};

template <class F>
struct CheckpointFunction {
  template <class... Args>
  auto operator()(const Args&... args) const {
    constexpr Mistake kMistake = MistakeIn<Applied<Args>...>();
    if constexpr (kMistake != Mistake::kNone) {
      return Refuse<kMistake, F>();
    } else {
      using Leaf = LeafKind<ResultOf<F, Applied<Args>...>, Args...>;
      if constexpr (HasDifferentiator<Leaf>) {
        return CheckpointImpl<Leaf>::Call(f,
                                          std::make_tuple(OwningCopy(args)...));
      } else {
        return Refuse<Mistake::kNeedsScalarHeader, F>();
      }
    }
  }

  template <class... Args>
  static constexpr Mistake MistakeIn() {
    if constexpr (HasDifferentiator<LeafKind<Args...>>) {
      using D = Differentiator<LeafKind<Args...>>;
      // With no tensor argument, the result may still be a tensor.
      using ResultCheck =
          std::conditional_t<kAnyHoldsTensor<Args...>, typename D::ReturnsTree,
                             ReturnsSomething>;
      return D::template MistakeInUse<ResultCheck, F, Args...>();
    } else {
      return MistakeInCall<ReturnsSomething, F, Args...>();
    }
  }

  mutable F f;
};

template <class F>
struct CustomGradientFunction {
  template <class... Args>
  auto operator()(const Args&... args) const {
    using Leaf = LeafKind<Args...>;
    if constexpr (!HasDifferentiator<Leaf>) {
      return Refuse<MistakeInLeafless<std::tuple<Owned<Args>...>>(), F>();
    } else if constexpr (constexpr Mistake kMistake = CustomGradientImpl<
                             Leaf>::template MistakeIn<F, Args...>();
                         kMistake != Mistake::kNone) {
      return Refuse<kMistake, F>();
    } else {
      return CustomGradientImpl<Leaf>::Call(
          f, std::make_tuple(OwningCopy(args)...));
    }
  }

  std::shared_ptr<F> f;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BASE_TRANSFORMED_FUNCTIONS_H_
