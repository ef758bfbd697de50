#ifndef TAPEFLOW_SRC_OPS_OPTIMIZER_H_
#define TAPEFLOW_SRC_OPS_OPTIMIZER_H_

#include "src/core/op.h"

namespace tapeflow::internal {

// One step of Adam, in place. Inputs: the variables for a parameter and its two
// moments, then its gradient, the learning rate and the number of this step.
extern const OpDef kAdamUpdate;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_OPTIMIZER_H_
