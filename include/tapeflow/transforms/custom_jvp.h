#ifndef TAPEFLOW_TRANSFORMS_CUSTOM_JVP_H_
#define TAPEFLOW_TRANSFORMS_CUSTOM_JVP_H_

#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tapeflow/transforms/custom_gradient.h"

namespace tapeflow {
namespace internal {

// The gradients of `x`, from the linear map of its tangents to those of y.
std::vector<Tensor> TransposePushforward(
    absl::FunctionRef<std::vector<Tensor>(Leaves)> pushforward, Leaves x,
    Leaves dy);

}  // namespace internal

// CustomGradient for a derivative that is simpler forward. `f` returns a pair
// of its result and a pushforward, which takes a tangent for each argument, is
// linear in them, and returns the result's. Reverse mode transposes it.
//
//   auto cube = CustomJvp([](const Tensor& x) {
//     auto pushforward = [x](const Tensor& dx) { return 3 * x * x * dx; };
//     return std::pair(x * x * x, pushforward);
//   });
template <class F>
auto CustomJvp(F f) {
  return CustomGradient([f = std::move(f)](const auto&... args) mutable {
    auto call = f(args...);
    using Result = std::decay_t<decltype(call.first)>;
    auto pullback = [x = std::make_tuple(args...),
                     pushforward = std::move(call.second)](const Result& dy) {
      const auto flat = [&](internal::Leaves dx) {
        const auto tangents = internal::Unflatten(x, dx);
        return internal::FlattenLike("CustomJvp", dy,
                                     Result(std::apply(pushforward, tangents)));
      };
      return internal::TransposePushforward(flat, internal::Flatten(x),
                                            internal::Flatten(dy));
    };
    return std::pair(std::move(call.first), std::move(pullback));
  });
}

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_CUSTOM_JVP_H_
