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
#include "tapeflow/transforms/tensor_engine.h"

namespace tapeflow::internal {

using Leaves = absl::Span<const Tensor>;
// Its result has an entry for each leaf, undefined ones too.
using FlatPullback = std::function<std::vector<Tensor>(Leaves dy, Leaves y)>;

// Gives `body(x)`, whose gradient is to come from `linearize(x)`.
std::vector<Tensor> ApplyCustomGradient(
    Leaves x, absl::FunctionRef<std::vector<Tensor>(Leaves)> body,
    std::function<FlatPullback(Leaves x)> linearize);

template <>
struct CustomGradientEngine<Tensor> {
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
          const auto detached = Unflatten(arguments, x);
          return Flatten(
              result.emplace_back(std::get<0>(std::apply(*f, detached))));
        },
        [f, like = Skeleton(arguments)](Leaves x) {
          return Linearize(*f, Unflatten(like, x));
        });
    return Unflatten(std::move(result[0]), y);
  }

  template <class F, class Arguments>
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
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_CUSTOM_GRADIENT_H_
