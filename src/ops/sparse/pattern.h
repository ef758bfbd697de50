// What the copies of a SparsePattern share.

#ifndef TAPEFLOW_SRC_OPS_SPARSE_PATTERN_H_
#define TAPEFLOW_SRC_OPS_SPARSE_PATTERN_H_

#include <cstdint>

#include "src/core/fork.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/sparse.h"

namespace tapeflow::internal {

// How values that come in some order become those of a pattern.
struct SparseAssembly {
  SparsePattern pattern;
  // The entry to which each is added. Undefined if they are in order already.
  Tensor entries;
};

struct SparsePatternData {
  Shape shape;
  Tensor row_starts;
  Tensor columns;
  uint64_t hash = 0;

  Mutex mutex;  // For the members below.
  bool has_transpose = false;
  SparseAssembly transpose;
};

// Throws in the name of `op` unless `a` has a floating value for each entry.
void CheckSparse(const char* op, const SparseTensor& a);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_SPARSE_PATTERN_H_
