// The ops of an optimizer's step, which is all or nothing. It first prepares
// the update of every parameter, which may fail but changes no value. It then
// makes the updates, in place, which cannot fail.

#ifndef TAPEFLOW_SRC_OPS_NN_OPTIMIZER_H_
#define TAPEFLOW_SRC_OPS_NN_OPTIMIZER_H_

#include <string>

#include "src/core/schema.h"

namespace tapeflow::internal {

// The attributes of each method's update.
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

// Those of its preparation.
template <class Update>
struct Preparation {
  Update update;
  const char* caller;  // The optimizer's name.
  const char* path;    // The parameter's.
  bool checks;
};

// The ops of one method.
template <class Update>
struct UpdateOps {
  // Inputs: the variables for a parameter and for its state, then its gradient,
  // the float64 learning rate and the int64 number of this step.
  Schema<Update> update;
  // It takes the inputs of the update. It obtains the memory that the update
  // needs, and gives the number of the step. With `checks` it throws if the
  // gradient or the new state is not finite, or if a finite element of the
  // parameter would cease to be.
  Schema<Preparation<Update>> prepare;
  // The same in mixed precision. The parameter is float16 or bfloat16, and its
  // float32 master copy comes next, before float32 state. The update is made to
  // CurrentMaster, and the parameter becomes that rounded. The gradient may
  // have either dtype.
  Schema<Update> update_mixed;
  Schema<Preparation<Update>> prepare_mixed;
};
extern const UpdateOps<SgdAttributes> kSgdOps;            // No state.
extern const UpdateOps<MomentumAttributes> kMomentumOps;  // The velocity.
extern const UpdateOps<AdamAttributes> kAdamOps;          // The two moments.
extern const UpdateOps<LazyAdamAttributes> kLazyAdamOps;  // The same.

bool PreparesUpdate(const OpDef& op);

// An element of `master` that does not round to that of `parameter` is stale,
// since the parameter was assigned. This has the parameter's in its place.
Tensor CurrentMaster(const Tensor& parameter, const Tensor& master);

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
