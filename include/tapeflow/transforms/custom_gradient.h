#ifndef TAPEFLOW_TRANSFORMS_CUSTOM_GRADIENT_H_
#define TAPEFLOW_TRANSFORMS_CUSTOM_GRADIENT_H_

#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"

namespace tapeflow {
namespace internal {

using Leaves = absl::Span<const Tensor>;
// Its result has an entry for each leaf, undefined ones too.
using FlatPullback = std::function<std::vector<Tensor>(Leaves dy, Leaves y)>;

// Gives `body(x)`, whose gradient is to come from `linearize(x)`.
std::vector<Tensor> ApplyCustomGradient(
    Leaves x, absl::FunctionRef<std::vector<Tensor>(Leaves)> body,
    std::function<FlatPullback(Leaves x)> linearize);

template <class F>
struct CustomGradientFunction {
  template <class... Args>
  auto operator()(const Args&... args) const {
    const auto arguments = std::make_tuple(OwningCopy(args)...);
    using Result = std::decay_t<
        std::tuple_element_t<0, decltype(std::apply(*f, arguments))>>;
    std::vector<Result> result;  // Holds one, and needs no default constructor.
    const std::vector<Tensor> y = ApplyCustomGradient(
        Flatten(arguments),
        [&](Leaves x) {
          const auto detached = Unflatten(arguments, x);
          return Flatten(
              result.emplace_back(std::get<0>(std::apply(*f, detached))));
        },
        [f = f, like = Skeleton(arguments)](Leaves x) {
          return Linearize(*f, Unflatten(like, x));
        });
    return Unflatten(std::move(result[0]), y);
  }

  template <class Arguments>
  static FlatPullback Linearize(F& function, Arguments x) {
    // The pullback may refer to the arguments, so they live as long.
    auto arguments = std::make_shared<const Arguments>(std::move(x));
    auto call = std::make_shared<decltype(std::apply(function, *arguments))>(
        std::apply(function, *arguments));
    return [arguments, call](Leaves dy, Leaves y) {
      auto& [like, pullback] = *call;
      using Result = std::decay_t<decltype(like)>;
      if (Flatten(like).size() != y.size()) {
        throw Error(ErrorCode::kFailedPrecondition,
                    "CustomGradient: called again for its gradient, the "
                    "function returned another structure");
      }
      std::vector<Tensor> dx;
      const auto collect = [&](const auto& gradients) {
        VisitLeaves<Tensor>(
            "",
            [&](const TreePath*, const Tensor& leaf) { dx.push_back(leaf); },
            gradients);
      };
      if constexpr (std::is_invocable_v<decltype(pullback)&, const Result&,
                                        const Result&>) {
        collect(pullback(Unflatten(like, dy), Unflatten(like, y)));
      } else {
        collect(pullback(Unflatten(like, dy)));
      }
      return dx;
    };
  }

  std::shared_ptr<F> f;
};

}  // namespace internal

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
// `f` is called again for each gradient, with the same random draws and values
// of variables, so what it captures must still be alive then. Anything
// differentiated must be an argument.
template <class F>
auto CustomGradient(F f) {
  return internal::CustomGradientFunction<F>{std::make_shared<F>(std::move(f))};
}

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_CUSTOM_GRADIENT_H_
