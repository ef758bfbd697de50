// Scalar functions as tensor ops, and tensor functions in scalar code. For
// tensors to and from Eigen, include <tapeflow/bridge/eigen.h>.

#ifndef TAPEFLOW_BRIDGE_H_
#define TAPEFLOW_BRIDGE_H_

// IWYU pragma: begin_exports
#include "tapeflow/bridge/scalar_op.h"
#include "tapeflow/bridge/tensor_step.h"
#include "tapeflow/scalar.h"
#include "tapeflow/tapeflow.h"
// IWYU pragma: end_exports

#endif  // TAPEFLOW_BRIDGE_H_
