#ifndef TAPEFLOW_TRANSFORMS_CHECKPOINT_H_
#define TAPEFLOW_TRANSFORMS_CHECKPOINT_H_

#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"

namespace tapeflow {
namespace internal {

std::vector<Tensor> FlatCheckpoint(
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)> body,
    absl::Span<const Tensor> x);

template <class F>
struct CheckpointFunction {
  template <class... Args>
  auto operator()(const Args&... args) const {
    const auto arguments = std::make_tuple(OwningCopy(args)...);
    std::vector<decltype(OwningCopy(std::apply(f, arguments)))> result;
    const auto body = [&](absl::Span<const Tensor> x) {
      const auto given = Unflatten(arguments, x);
      return Flatten(result.emplace_back(OwningCopy(std::apply(f, given))));
    };
    const std::vector<Tensor> y = FlatCheckpoint(body, Flatten(arguments));
    return Unflatten(std::move(result[0]), y);
  }

  mutable F f;
};

}  // namespace internal

// The same function, except that a tape keeps only its arguments and captures,
// and its ops run again for the gradient, with the same random draws. Under a
// transform `f` is traced at each call, and so cannot read values.
template <class F>
auto Checkpoint(F f) {
  return internal::CheckpointFunction<F>{std::move(f)};
}

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_CHECKPOINT_H_
