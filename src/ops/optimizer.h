#ifndef TAPEFLOW_SRC_OPS_OPTIMIZER_H_
#define TAPEFLOW_SRC_OPS_OPTIMIZER_H_

#include "src/core/op.h"

namespace tapeflow::internal {

// One step of Adam, in place. Inputs: the variables for a parameter and its two
// moments, then its gradient, the learning rate and the number of this step.
extern const OpDef kAdamUpdate;

// Its first input, an int64 count of steps, plus 1. It throws if any other
// input holds a NaN or an infinity. The attributes are the optimizer's name,
// and a line for each of those inputs that says what it is.
extern const OpDef kCountFiniteStep;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_OPTIMIZER_H_
