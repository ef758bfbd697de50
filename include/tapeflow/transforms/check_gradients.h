#ifndef TAPEFLOW_TRANSFORMS_CHECK_GRADIENTS_H_
#define TAPEFLOW_TRANSFORMS_CHECK_GRADIENTS_H_

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"

namespace tapeflow {

class GradientRegistry;

struct CheckOptions {
  // Checks derivatives up to this order.
  int order = 1;
  // How many elements of each tensor are probed one by one. A random direction
  // covers the others together.
  int64_t max_elements = 64;
  // Two values agree within absolute + relative * the larger, plus the rounding
  // error of the difference. By default 1e-6 and 1e-9 in float64, and 1e-2 and
  // 1e-4 if any tensor is float32; the absolute one shrinks to suit a gradient
  // that is small throughout.
  std::optional<double> relative_tolerance = {};
  std::optional<double> absolute_tolerance = {};
  // Also compares forward mode with reverse.
  bool forward = true;
  // Chooses the elements, the directions and the weights of the outputs.
  uint64_t seed = 0;
  // Null for the default registry.
  const GradientRegistry* registry = nullptr;
};

struct CheckReport {
  struct Mismatch {
    int order = 1;
    std::string input;  // Such as "x" or "x.layers.0.weight".
    // The element's indices. Absent for a derivative along a random direction.
    std::optional<std::vector<int64_t>> element;
    double reverse = 0;
    std::string method;  // "finite differences" or "forward mode".
    double other = 0;    // What that method gave.
  };

  bool ok() const { return mismatches.empty(); }

  // Only those of the lowest order that has any.
  std::vector<Mismatch> mismatches;
  int64_t num_compared = 0;
};

std::ostream& operator<<(std::ostream& out, const CheckReport& report);

namespace internal {

using FlatFunction =
    std::function<std::vector<Tensor>(absl::Span<const Tensor>)>;

CheckReport CheckFlatGradients(const FlatFunction& f,
                               absl::Span<const Tensor> x,
                               absl::Span<const std::string> names,
                               const CheckOptions& options);

}  // namespace internal

// Compares the derivatives of `f` at `x` with finite differences, and forward
// mode with reverse. `f` maps a tree to a tree. Tensors that are not floating
// are held fixed, and every call sees the random draws and variables of the
// first. Use float64, at a point away from kinks.
template <class F, internal::TensorTree Tree>
CheckReport CheckGradients(F&& f, const Tree& x,
                           const CheckOptions& options = {}) {
  const auto like = internal::OwningCopy(x);
  std::vector<std::string> names;
  internal::VisitTensors(
      "",
      [&](const internal::TreePath* path, const Tensor&) {
        names.push_back(path == nullptr ? "x" : "x." + ToString(path));
      },
      like);
  const auto flat = [&](absl::Span<const Tensor> leaves) {
    return internal::Flatten(f(internal::Unflatten(like, leaves)));
  };
  return internal::CheckFlatGradients(flat, internal::Flatten(like), names,
                                      options);
}

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_CHECK_GRADIENTS_H_
