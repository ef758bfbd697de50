#include "src/backends/cpu/kernels/sparse/compressed_rows.h"

#include <algorithm>
#include <type_traits>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/fail.h"
#include "src/ops/sparse/sparse_ops.h"

namespace tapeflow::internal::cpu {
namespace {

template <class T>
void CheckIndicesBelow(const char* op, const char* what, const Tensor& dense,
                       int64_t end) {
  using Unsigned = std::make_unsigned_t<T>;
  const T* const indices = Data<T>(dense);
  const int64_t count = dense.size();
  const auto is_bad = [limit = static_cast<Unsigned>(end)](T index) {
    return static_cast<Unsigned>(index) >= limit;
  };
  // A loop with no exit is vectorised.
  Unsigned any_bad = 0;
  for (int64_t k = 0; k < count; ++k) any_bad |= is_bad(indices[k]) ? 1 : 0;
  if (any_bad == 0) return;
  FailWith(ErrorCode::kOutOfRange, op, "the pattern has the ", what, " ",
           *std::find_if(indices, indices + count, is_bad),
           ", which is not from 0 to ", end - 1);
}

// Dense int32 indices from 0 to end - 1.
Tensor NarrowIndices(const char* op, const char* what, const Tensor& indices,
                     int64_t end) {
  end = std::min(end, kMaxSparseSize + 1);
  Tensor dense = Dense(op, indices);
  if (dense.dtype() == DType::kInt32) {
    CheckIndicesBelow<int32_t>(op, what, dense, end);
    return dense;
  }
  CheckIndicesBelow<int64_t>(op, what, dense, end);
  Tensor narrow = Allocate(op, {DType::kInt32, dense.shape()});
  std::transform(Data<int64_t>(dense), Data<int64_t>(dense) + dense.size(),
                 Data<int32_t>(narrow),
                 [](int64_t index) { return static_cast<int32_t>(index); });
  return narrow;
}

}  // namespace

CompressedRows::CompressedRows(const OpCall& call, size_t first,
                               int64_t num_columns)
    : starts_(NarrowIndices(call.op.name, "row start", call.input(first),
                            call.input(first + 1).size() + 1)),
      columns_(NarrowIndices(call.op.name, "column", call.input(first + 1),
                             num_columns)) {
  const absl::Span<const int32_t> all = starts();
  if (all.front() != 0 || all.back() != columns_.size() ||
      !std::is_sorted(all.begin(), all.end())) {
    Fail(call.op.name, "the pattern's row starts must rise from 0 to ",
         columns_.size());
  }
}

absl::Span<const int32_t> CompressedRows::SpanOf(const Tensor& indices) {
  return {Data<int32_t>(indices), static_cast<size_t>(indices.size())};
}

}  // namespace tapeflow::internal::cpu
