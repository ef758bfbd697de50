// The ops on sparse matrices. Each takes a pattern as two inputs, the starts of
// its rows and its columns, which the kernels check. The other inputs may have
// leading axes, which are one batch of matrices with that pattern.

#ifndef TAPEFLOW_SRC_OPS_SPARSE_SPARSE_OPS_H_
#define TAPEFLOW_SRC_OPS_SPARSE_SPARSE_OPS_H_

#include <cstddef>
#include <cstdint>
#include <limits>

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/linalg.h"

namespace tapeflow::internal {

// The most rows, columns and entries of a pattern.
inline constexpr int64_t kMaxSparseSize =
    std::numeric_limits<int32_t>::max() - 1;

// Where the two inputs of the pattern are, in every op but SparseFactor.
inline constexpr int kRowStartsInput = 2;
inline constexpr int kColumnsInput = 3;

// SparseProduct(x, values, row_starts, columns) is a x or aᵀ x, for a matrix x.
// With `chain` its terms follow the zero rule.
struct SparseProductAttributes {
  int64_t num_columns;
  bool transpose = false;
  bool chain = false;
};
extern const Schema<SparseProductAttributes> kSparseProduct;

// SampledProduct(u, v, row_starts, columns) is u vᵀ at the pattern's entries,
// under the zero rule.
extern const OpDef kSampledProduct;

// SparseFactor(values, row_starts, columns) factorises a square matrix. The
// factors have no size that is known ahead, and so are no tensor. The first
// output is an int64 key, which keeps them alive and finds them again. The
// second says whether they are Cholesky's.
extern const OpDef kSparseFactor;

// SparseFactorSolve(b, values, row_starts, columns, key) solves for a matrix b.
// A key that finds no factors of this very matrix costs a factorisation, and
// changes no result.
extern const Schema<SolveAttributes> kSparseFactorSolve;

// A hash of indices or values that is the same in every run and process.
uint64_t HashOfWords(uint64_t seed, const void* data, size_t bytes);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_SPARSE_SPARSE_OPS_H_
