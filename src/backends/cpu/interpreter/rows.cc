#include "src/backends/cpu/interpreter/rows.h"

#include "src/backends/cpu/runtime/copy.h"
#include "src/backends/cpu/runtime/host_tensor.h"

namespace tapeflow::internal {

Tensor RowsOf(const Tensor& x, int64_t first, int64_t count, bool drop_axis) {
  const Dims strides = cpu::StridesOf(x);
  Dims dims(x.shape().begin(), x.shape().end());
  dims[0] = count;
  const size_t skipped = drop_axis ? 1 : 0;
  return cpu::View(
      x, {x.dtype(), Shape(absl::MakeConstSpan(dims).subspan(skipped))},
      first * strides[0], strides.data() + skipped);
}

void StoreRows(const Tensor& rows, const Tensor& whole, int64_t first) {
  cpu::CopyElements(
      rows,
      cpu::Host(whole).data() +
          first * (whole.size() / whole.shape()[0]) * SizeOf(whole.dtype()),
      nullptr);
}

}  // namespace tapeflow::internal
