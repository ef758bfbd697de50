// A pattern as the kernels read it.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_SPARSE_COMPRESSED_ROWS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_SPARSE_COMPRESSED_ROWS_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "src/core/op.h"

namespace tapeflow::internal::cpu {

class CompressedRows {
 public:
  // The pattern at inputs `first` and `first + 1` of a call that has passed its
  // shape rule. A file or C may pass any indices, so this throws unless the
  // rows cover the entries in order, and each column is below `num_columns`.
  CompressedRows(const OpCall& call, size_t first, int64_t num_columns);

  int64_t num_rows() const { return starts_.size() - 1; }
  absl::Span<const int32_t> starts() const { return SpanOf(starts_); }
  absl::Span<const int32_t> columns() const { return SpanOf(columns_); }

 private:
  static absl::Span<const int32_t> SpanOf(const Tensor& indices);

  Tensor starts_;
  Tensor columns_;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_SPARSE_COMPRESSED_ROWS_H_
