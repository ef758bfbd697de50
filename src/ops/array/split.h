#ifndef TAPEFLOW_SRC_OPS_ARRAY_SPLIT_H_
#define TAPEFLOW_SRC_OPS_ARRAY_SPLIT_H_

#include "src/core/op.h"

namespace tapeflow::internal {

// Cuts `axis` into consecutive parts of `sizes`, an output for each. Its `run`
// takes a slice for each, in any transform. It is one op so that its gradient
// is one Concat: that of each slice would be as large as the whole.
extern const OpDef kSplit;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_ARRAY_SPLIT_H_
