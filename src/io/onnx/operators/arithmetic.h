// Arithmetic as ONNX defines it, where that is not what the op of its name
// does.

#ifndef TAPEFLOW_SRC_IO_ONNX_OPERATORS_ARITHMETIC_H_
#define TAPEFLOW_SRC_IO_ONNX_OPERATORS_ARITHMETIC_H_

#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rounding.h"

namespace tapeflow::internal::onnx {

// a / b. A quotient of integers is rounded towards 0, as in C.
inline Tensor TruncatedDiv(const Tensor& a, const Tensor& b) {
  if (!IsInteger(a.dtype())) return a / b;
  const Tensor floor = FloorDiv(a, b);
  return Where(floor < 0 && floor * b != a, floor + 1, floor);
}

// `x` in the dtype for intermediate results: float32 if it is narrow.
inline Tensor InComputedDType(const Tensor& x) {
  return IsNarrow(x.dtype()) ? Cast(x, ComputedDTypeOf(x.dtype())) : x;
}

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_OPERATORS_ARITHMETIC_H_
