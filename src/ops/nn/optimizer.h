// The ops of an optimizer's step, which is all or nothing. It first prepares
// the update of every parameter, which may fail but changes no value. It then
// makes the updates, in place, which cannot fail.

#ifndef TAPEFLOW_SRC_OPS_NN_OPTIMIZER_H_
#define TAPEFLOW_SRC_OPS_NN_OPTIMIZER_H_

#include <string>

#include "src/core/op.h"

namespace tapeflow::internal {

// The updates. Inputs: the variables for a parameter and for its state, then
// its gradient, the float64 learning rate and the int64 number of this step.
extern const OpDef kSgdUpdate;       // No state.
extern const OpDef kMomentumUpdate;  // The velocity.
extern const OpDef kAdamUpdate;      // The two moments.

// Each takes the inputs of its update, and its attributes followed by the
// optimizer's name, the parameter's path and whether to check. It obtains the
// memory that the update needs, and gives the number of the step. The check
// throws if the gradient or the new state is not finite, or if a finite element
// of the parameter would cease to be.
extern const OpDef kPrepareSgdUpdate;
extern const OpDef kPrepareMomentumUpdate;
extern const OpDef kPrepareAdamUpdate;

inline bool PreparesUpdate(const OpDef& op) {
  return &op == &kPrepareSgdUpdate || &op == &kPrepareMomentumUpdate ||
         &op == &kPrepareAdamUpdate;
}

// What a message calls the tensors of the parameter at `path`.
std::string GradientLabel(const std::string& path);
std::string NewValueLabel(const std::string& path);
std::string NewStateLabel(const std::string& path);

// Its first input, an int64 count of steps, plus 1. It throws if any other
// input holds a NaN or an infinity. The attributes are the optimizer's name,
// and a line for each of those inputs that says what it is.
extern const OpDef kCountFiniteStep;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_NN_OPTIMIZER_H_
