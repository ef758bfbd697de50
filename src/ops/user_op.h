#ifndef TAPEFLOW_SRC_OPS_USER_OP_H_
#define TAPEFLOW_SRC_OPS_USER_OP_H_

#include <vector>

#include "src/core/op.h"
#include "tapeflow/ops/custom_op.h"

namespace tapeflow::internal {

struct UserOp : OpDef {
  OpDefinition definition;
  std::vector<const char*> names;  // Of the attributes, in `definition`.
};

// Calls a UserOp's kernel on host memory.
void RunUserKernel(const OpCall& call);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_USER_OP_H_
