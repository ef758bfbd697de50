// Selection by a bool tensor, in row-major order. The size of the result
// depends on the mask's values. So a traced function keeps a graph for each
// count that it meets, and Vmap cannot map over the mask, unless a size is
// given.

#ifndef TAPEFLOW_OPS_MASK_H_
#define TAPEFLOW_OPS_MASK_H_

#include <cstdint>
#include <optional>

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// For example MaskedSelect(x, x > 0, {.size = 100, .fill = -1}).
struct MaskOptions {
  // The number of entries in the result. It is an error if more are selected.
  std::optional<int64_t> size = std::nullopt;
  // What follows the selected entries if they are fewer.
  internal::Number fill = false;
};

// A vector of the elements of `x` where `mask` is true. The two broadcast.
Tensor MaskedSelect(const Tensor& x, const Tensor& mask,
                    const MaskOptions& options = {});

// The places of `axis` at which `mask`, a vector of its size, is true.
Tensor Compress(const Tensor& x, const Tensor& mask, int64_t axis = 0,
                const MaskOptions& options = {});

// The int64 indices of the elements that are not zero, as [count, rank]. NaN is
// not zero.
Tensor NonZero(const Tensor& x, const MaskOptions& options = {});

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_MASK_H_
