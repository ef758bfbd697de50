// The loops that read and write a table's rows by index. All tensors here are
// dense, and indices are int64 from 0 to the size of their axis less 1.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_INDEXED_ROWS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_INDEXED_ROWS_H_

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/vector_kernels.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/indexing.h"

namespace tapeflow::internal::cpu {

// The processor cannot guess the next rows, so loops ask for them this many
// turns before they need them.
inline constexpr int64_t kRowsAhead = 8;

// Once the start of a long row is read, the processor fetches the rest itself.
inline void PrefetchRow(const void* row, int64_t bytes) {
  constexpr int64_t kLine = 64;
  for (int64_t at = 0; at < std::min(bytes, 8 * kLine); at += kLine)
    __builtin_prefetch(static_cast<const char*>(row) + at);
}

void GatherRows(const Tensor& table, const Tensor& indices,
                GatherAttributes axes, const Tensor& picked);

// The loop that adds two arrays of numbers.
MapLoop AdditionOf(DType dtype);

struct RowWrites {
  // Makes them in order, and skips an index of -1. It takes no memory.
  void WriteTo(const Tensor& table) const;

  Tensor indices;
  Tensor updates;
  GatherAttributes axes = {};
  MapLoop add = nullptr;  // Null if the updates replace the rows.
};

// Sets `found[i]` to the first position of the value `indices[i]`, or with
// `last` to its last. The time does not depend on the size of the table.
void FindOccurrences(const char* who, const int64_t* indices, int64_t count,
                     bool last, int64_t* found);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_INDEXED_ROWS_H_
