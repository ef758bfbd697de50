// The ops of an optimizer's step, which is all or nothing. It first prepares
// the update of every parameter, which may fail but changes no value. It then
// makes the updates, in place, which cannot fail.

#ifndef TAPEFLOW_SRC_OPS_NN_OPTIMIZER_H_
#define TAPEFLOW_SRC_OPS_NN_OPTIMIZER_H_

#include <string>

#include "src/core/schema.h"

namespace tapeflow::internal {

// The updates. Inputs: the variables for a parameter and for its state, then
// its gradient, the float64 learning rate and the int64 number of this step.
struct SgdAttributes {};
struct MomentumAttributes {
  double momentum;
  bool nesterov;
};
struct AdamAttributes {
  double beta1;
  double beta2;
  double epsilon;
  double weight_decay;
};
// Adam for just those rows whose gradient is not all zeros.
struct LazyAdamAttributes {
  AdamAttributes adam;
};
extern const Schema<SgdAttributes> kSgdUpdate;            // No state.
extern const Schema<MomentumAttributes> kMomentumUpdate;  // The velocity.
extern const Schema<AdamAttributes> kAdamUpdate;          // The two moments.
extern const Schema<LazyAdamAttributes> kLazyAdamUpdate;  // The same.

// Each takes the inputs of its update. It obtains the memory that the update
// needs, and gives the number of the step. With `checks` it throws if the
// gradient or the new state is not finite, or if a finite element of the
// parameter would cease to be.
template <class Update>
struct Preparation {
  Update update;
  const char* caller;  // The optimizer's name.
  const char* path;    // The parameter's.
  bool checks;
};
extern const Schema<Preparation<SgdAttributes>> kPrepareSgdUpdate;
extern const Schema<Preparation<MomentumAttributes>> kPrepareMomentumUpdate;
extern const Schema<Preparation<AdamAttributes>> kPrepareAdamUpdate;
extern const Schema<Preparation<LazyAdamAttributes>> kPrepareLazyAdamUpdate;

inline bool PreparesUpdate(const OpDef& op) {
  return &op == &kPrepareSgdUpdate || &op == &kPrepareMomentumUpdate ||
         &op == &kPrepareAdamUpdate || &op == &kPrepareLazyAdamUpdate;
}

// What a message calls the tensors of the parameter at `path`.
std::string GradientLabel(const std::string& path);
std::string NewValueLabel(const std::string& path);
std::string NewStateLabel(const std::string& path);

// Its first input, an int64 count of steps, plus 1. It throws if any other
// input holds a NaN or an infinity.
struct CountStepAttributes {
  const char* caller;
  const char* labels;  // A line for each of those inputs, saying what it is.
};
extern const Schema<CountStepAttributes> kCountFiniteStep;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_NN_OPTIMIZER_H_
