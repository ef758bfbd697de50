// Reading elements by index. Indices are int32 or int64, from -n to n - 1 on an
// axis of size n; any other is an error. Repeated reads add their gradients.

#ifndef TAPEFLOW_OPS_INDEXING_H_
#define TAPEFLOW_OPS_INDEXING_H_

#include <cstdint>

#include "tapeflow/core/tensor.h"

namespace tapeflow {

// NumPy's take: in the shape of `x`, that of `indices` replaces `axis`.
Tensor Gather(const Tensor& x, const Tensor& indices, int64_t axis = 0);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_INDEXING_H_
