// Moving tensors between devices, differentiably.

#ifndef TAPEFLOW_OPS_PLACEMENT_H_
#define TAPEFLOW_OPS_PLACEMENT_H_

#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/device.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"

namespace tapeflow {
namespace internal {

Tensor CopyLeafTo(const Tensor& x, const Device& device);

}  // namespace internal

// A tensor, or each tensor of a tree, on `device`. Its gradient goes back to
// where it was. A parallel device gets it once for each component, and the
// gradient is then their sum.
template <internal::TensorTree Tree>
auto CopyTo(const Tree& tree, const Device& device) {
  return MapTree(
      [&](const Tensor& x) { return internal::CopyLeafTo(x, device); }, tree);
}

// One tensor of a parallel device from a tensor for each of its components.
// They must have one dtype and rank; a size on which they differ is unknown.
Tensor Pack(absl::Span<const Tensor> components, const Device& device);

// The components of `x` on the parallel `device`, each on its own device.
std::vector<Tensor> Unpack(const Tensor& x, const Device& device);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_PLACEMENT_H_
