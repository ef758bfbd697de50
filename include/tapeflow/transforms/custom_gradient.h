// CustomGradient on tensors.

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
#include "tapeflow/base/verbs.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow::internal {

using Leaves = absl::Span<const Tensor>;
// A pullback on flat lists. Its result has an entry for each leaf of the user's
// gradients, undefined ones too.
using FlatPullback = std::function<std::vector<Tensor>(Leaves dy, Leaves y)>;

// What one call of the user's function gave.
struct Linearization {
  std::vector<Tensor> y;
  FlatPullback pullback;
  bool is_mutable = false;  // Whether a call of the pullback may change it.
};

// Gives `body(x).y`, with the gradient of its pullback. `linearize` is the same
// function, for later calls.
std::vector<Tensor> ApplyCustomGradient(
    Leaves x, absl::FunctionRef<Linearization(Leaves)> body,
    std::function<Linearization(Leaves x)> linearize);

template <>
struct CustomGradientImpl<Tensor> {
  template <class F, class... Args>
  static constexpr Mistake MistakeIn() {
    return MistakeInCall<ReturnsPullback, F, Applied<Args>...>();
  }

  template <class F, class Arguments>
  static auto Call(const std::shared_ptr<F>& f, const Arguments& arguments) {
    using Result = std::decay_t<
        std::tuple_element_t<0, decltype(std::apply(*f, arguments))>>;
    std::vector<Result> result;  // Holds one, and needs no default constructor.
    const std::vector<Tensor> y = ApplyCustomGradient(
        Flatten(arguments),
        [&](Leaves x) {
          return Linearize(
              *f, Unflatten(arguments, x),
              [&](const Result& first) { result.push_back(first); });
        },
        [f, like = Skeleton(arguments)](Leaves x) {
          return Linearize(*f, Unflatten(like, x), [](const Result&) {});
        });
    return Unflatten(std::move(result[0]), y);
  }

  template <class F, class Arguments, class SeeResult>
  static Linearization Linearize(F& function, Arguments x,
                                 const SeeResult& see_result) {
    // The pullback may refer to the arguments, so they live as long.
    auto arguments = std::make_shared<const Arguments>(std::move(x));
    auto call = std::make_shared<decltype(std::apply(function, *arguments))>(
        std::apply(function, *arguments));
    using Result = std::decay_t<decltype(std::get<0>(*call))>;
    using Pullback = std::decay_t<decltype(std::get<1>(*call))>;
    constexpr bool kTakesResult =
        std::is_invocable_v<Pullback&, const Result&, const Result&>;
    see_result(std::get<0>(*call));
    const auto flat = [arguments, call](Leaves dy, Leaves y) {
      auto& [like, pullback] = *call;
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
      if constexpr (kTakesResult) {
        collect(pullback(Unflatten(like, dy), Unflatten(like, y)));
      } else {
        collect(pullback(Unflatten(like, dy)));
      }
      return dx;
    };
    using IsConst = std::conditional_t<
        kTakesResult,
        std::is_invocable<const Pullback&, const Result&, const Result&>,
        std::is_invocable<const Pullback&, const Result&>>;
    return {Flatten(std::get<0>(*call)), flat, !IsConst::value};
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_CUSTOM_GRADIENT_H_
