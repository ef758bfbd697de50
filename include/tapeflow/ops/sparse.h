// Sparse matrices of float32 or float64, whose pattern is fixed and whose
// values are a tensor like any other. Vmap makes batches of them.

#ifndef TAPEFLOW_OPS_SPARSE_H_
#define TAPEFLOW_OPS_SPARSE_H_

#include <cstdint>
#include <iosfwd>
#include <memory>

#include "absl/types/span.h"
#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {
namespace internal {
struct SparsePatternData;
}  // namespace internal

// The places of a matrix's entries, as compressed rows. It never changes, and
// its copies share their memory. A tree carries it along, and Trace fixes it.
class SparsePattern {
 public:
  // That of a matrix of 0 x 0.
  SparsePattern() = default;
  // Not for use outside the library.
  explicit SparsePattern(std::shared_ptr<internal::SparsePatternData> data);

  const Shape& shape() const;
  int64_t num_entries() const;
  // Vectors of int32. Row i has the entries from row_starts[i] up to
  // row_starts[i + 1], and their columns ascend.
  const Tensor& row_starts() const;
  const Tensor& columns() const;

  bool operator==(const SparsePattern& other) const;

  // Prints the sizes and a hash. Reading fails unless it finds the same, so a
  // file's values do not load into another pattern.
  friend std::ostream& operator<<(std::ostream& out, const SparsePattern& p);
  friend std::istream& operator>>(std::istream& in, const SparsePattern& p);

  // Not for use outside the library.
  internal::SparsePatternData& data() const;

 private:
  std::shared_ptr<internal::SparsePatternData> data_;
};

// A tree whose one tensor is a vector with a value for each entry. For the same
// places with other values, write SparseTensor{values, a.pattern}.
struct SparseTensor {
  Tensor values;
  SparsePattern pattern;
  TAPEFLOW_FIELDS(values, pattern);
};

// The matrix of `shape` with values[k] at rows[k], columns[k], in any order.
// Values at the same place are summed. No index is negative.
SparseTensor SparseFromTriplets(const Shape& shape,
                                absl::Span<const int64_t> rows,
                                absl::Span<const int64_t> columns,
                                const Tensor& values);
// The same from compressed rows, whose columns may be in any order too.
SparseTensor SparseFromRows(const Shape& shape,
                            absl::Span<const int64_t> row_starts,
                            absl::Span<const int64_t> columns,
                            const Tensor& values);

Tensor ToDense(const SparseTensor& a);
SparseTensor SparseTranspose(const SparseTensor& a);

// a x, for a dense vector or matrix.
Tensor SparseMatMul(const SparseTensor& a, const Tensor& x);

// The dense vector or matrix x for which a x = b. It uses Cholesky's method if
// `a` is symmetric and positive definite, and otherwise LU. An `a` that is
// singular to within rounding is an error, and one with ∞ or NaN gives NaN.
Tensor SparseSolve(const SparseTensor& a, const Tensor& b);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_SPARSE_H_
