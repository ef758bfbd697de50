// Diagonals and triangles of the matrices in the last two axes. Diagonal
// `offset` holds the entries (i, i + offset), so a positive one is above the
// main diagonal.

#ifndef TAPEFLOW_OPS_DIAGONAL_H_
#define TAPEFLOW_OPS_DIAGONAL_H_

#include <cstdint>

#include "tapeflow/core/tensor.h"

namespace tapeflow {

// A diagonal of each matrix, as the last axis. One that misses it is empty.
Tensor Diagonal(const Tensor& x, int64_t offset = 0);
// Square matrices of zeros, with the last axis of `v` on a diagonal.
Tensor Diag(const Tensor& v, int64_t offset = 0);

// Keep a diagonal and what is below it, or above it. The rest becomes 0, even
// if it was ∞ or NaN.
Tensor Tril(const Tensor& x, int64_t offset = 0);
Tensor Triu(const Tensor& x, int64_t offset = 0);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_DIAGONAL_H_
