#ifndef TAPEFLOW_TRANSFORMS_CHECK_GRADIENTS_H_
#define TAPEFLOW_TRANSFORMS_CHECK_GRADIENTS_H_

#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/base/check_report.h"  // IWYU pragma: export
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/transforms/tensor_mistakes.h"

namespace tapeflow {
namespace internal {

using FlatFunction =
    std::function<std::vector<Tensor>(absl::Span<const Tensor>)>;

CheckReport CheckFlatGradients(const FlatFunction& f,
                               absl::Span<const Tensor> x,
                               absl::Span<const std::string> names,
                               const CheckOptions& options);

}  // namespace internal

// Compares the derivatives of `f` at `x` with finite differences, and forward
// mode with reverse. `f` maps a tree to a tree. Each part of a complex tensor
// is varied, and integers are held fixed. Every call sees the random draws and
// variables of the first. Use float64 or complex128, at a point away from
// kinks.
template <class F, internal::TensorTree Tree>
auto CheckGradients(F&& f, const Tree& x, const CheckOptions& options = {}) {
  const auto like = internal::OwningCopy(x);
  std::vector<std::string> names;
  internal::VisitTensors(
      "",
      [&](const internal::TreePath* path, const Tensor&) {
        names.push_back(path == nullptr ? "x" : "x." + ToString(path));
      },
      like);
  const auto flat = [&](absl::Span<const Tensor> leaves) {
    using internal::Mistake;
    constexpr Mistake kMistake =
        internal::MistakeInCall<internal::ReturnsTensors,
                                std::remove_reference_t<F>,
                                internal::Owned<Tree>>();
    if constexpr (kMistake != Mistake::kNone) {
      return internal::Refuse<kMistake, F, std::vector<Tensor>>();
    } else {
      return internal::Flatten(f(internal::Unflatten(like, leaves)));
    }
  };
  return internal::CheckFlatGradients(flat, internal::Flatten(like), names,
                                      options);
}

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_CHECK_GRADIENTS_H_
