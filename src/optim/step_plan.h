// A step of any of the optimizers: the checks, the schedules, the clipping, and
// the order that makes it all or nothing.

#ifndef TAPEFLOW_SRC_OPTIM_STEP_PLAN_H_
#define TAPEFLOW_SRC_OPTIM_STEP_PLAN_H_

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "src/ops/nn/optimizer.h"
#include "src/optim/parameter_tree.h"
#include "tapeflow/core/attribute.h"
#include "tapeflow/optim/first_order.h"

namespace tapeflow::internal {

class StepPlan {
 public:
  // What holds for all the parameters, whatever their groups.
  struct Limits {
    std::optional<double> clip_value;
    std::optional<double> clip_norm;
    bool check_finite;
  };

  struct Rate {
    Tensor base;  // A variable of the state.
    optim::Schedule schedule;
  };

  // How one parameter is updated.
  struct Update {
    // The parameter, its master copy if it is narrow, and then its state.
    std::vector<Tensor> variables;
    // Two ops of src/ops/nn/optimizer.h.
    const OpDef* prepare = nullptr;
    const OpDef* apply = nullptr;
    // Those of its preparation, which start with those of its update.
    std::vector<Attribute> attributes = {};
    // This multiple of the parameter is added to its gradient.
    double coupled_decay = 0;
    size_t rate = 0;  // Its place among the rates.
  };

  // There is an update for each trained parameter. The count of steps and the
  // rates are on the device of the parameters, unless those span several. They
  // are then on the host, which all can read.
  StepPlan(const char* name, ParameterTree parameters, const Limits& limits,
           std::vector<Rate> rates, std::vector<Update> updates,
           optim::State state, bool spans_devices);
  StepPlan(const StepPlan&) = delete;

  void Step(TensorWalk walk, const Tensor& loss) const;

  const char* name() const { return name_; }
  const optim::State& state() const { return state_; }

 private:
  using Rates = absl::InlinedVector<Tensor, 4>;

  bool clips() const { return limits_.clip_value || limits_.clip_norm; }

  Tensor RateAfter(const Rate& rate, const Tensor& steps) const;
  // Gives the joint norm, if it clips by that.
  Tensor Clip(GradientList& gradients) const;
  // The number of this step, once the tensors that it is given are found
  // finite. The gradients are needed only where clipping would hide them.
  Tensor NextStep(const Tensor& steps, const Tensor& loss, const Rates& rates,
                  const GradientList& unclipped, const Tensor& norm) const;

  const char* name_;
  ParameterTree parameters_;
  Limits limits_;
  std::vector<Rate> rates_;
  std::vector<Update> updates_;
  optim::State state_;
  bool spans_devices_;
  // What NextStep checks, in order, and its op's attributes without the loss
  // and with it.
  std::vector<std::string> labels_;
  std::array<Attribute, kNumAttributes<CountStepAttributes>>
      check_attributes_[2];
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPTIM_STEP_PLAN_H_
