// Sums of products over named axes, for any dtype but bool.

#ifndef TAPEFLOW_OPS_EINSUM_H_
#define TAPEFLOW_OPS_EINSUM_H_

#include <cstdint>
#include <string_view>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {

// The inner product along the last axis. The other axes broadcast.
Tensor Dot(const Tensor& a, const Tensor& b);

// a[..., i] * b[..., j]. The other axes broadcast.
Tensor Outer(const Tensor& a, const Tensor& b);

// The cross product of the vectors of size 3 along `axis` of each operand, and
// of the result. The other axes broadcast.
Tensor Cross(const Tensor& a, const Tensor& b, int64_t axis = -1);

// NumPy's einsum, as in Einsum("...ij,...jk->...ik", {a, b}). Without "->", the
// output has the axes of "..." and then the letters that appear once, sorted.
// Operands are multiplied two at a time, the cheapest pair first.
Tensor Einsum(std::string_view equation, absl::Span<const Tensor> operands);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_EINSUM_H_
