// Checkpoint on tensors.

#ifndef TAPEFLOW_TRANSFORMS_CHECKPOINT_H_
#define TAPEFLOW_TRANSFORMS_CHECKPOINT_H_

#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/base/verbs.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow::internal {

std::vector<Tensor> FlatCheckpoint(
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)> body,
    absl::Span<const Tensor> x);

template <>
struct CheckpointImpl<Tensor> {
  template <class F, class Arguments>
  static auto Call(F& f, const Arguments& arguments) {
    std::vector<decltype(OwningCopy(std::apply(f, arguments)))> result;
    const auto body = [&](absl::Span<const Tensor> x) {
      const auto given = Unflatten(arguments, x);
      return Flatten(result.emplace_back(OwningCopy(std::apply(f, given))));
    };
    const std::vector<Tensor> y = FlatCheckpoint(body, Flatten(arguments));
    return Unflatten(std::move(result[0]), y);
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_CHECKPOINT_H_
