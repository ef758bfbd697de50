// The one exception to the rule that operands have one dtype. A product reads a
// float16 or bfloat16 operand in place, where a Cast would copy a whole weight.

#ifndef TAPEFLOW_SRC_OPS_LINALG_PRODUCT_DTYPE_H_
#define TAPEFLOW_SRC_OPS_LINALG_PRODUCT_DTYPE_H_

#include "tapeflow/core/dtype.h"

namespace tapeflow::internal {

// Whether they are the same, or one is narrow and is computed in the other.
constexpr bool CanMultiply(DType a, DType b) {
  return a == b || ComputedDTypeOf(a) == b || a == ComputedDTypeOf(b);
}

// For dtypes that can be multiplied.
constexpr DType ProductDType(DType a, DType b) { return IsNarrow(a) ? b : a; }

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_LINALG_PRODUCT_DTYPE_H_
