#include "tapeflow/optim/first_order.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <vector>

#include "src/core/fail.h"
#include "src/core/schema.h"
#include "src/ops/nn/optimizer.h"
#include "src/optim/stepper.h"

namespace tapeflow::internal {
namespace {

class SgdStepper final : public Stepper {
 public:
  SgdStepper(const ParameterList& parameters, const optim::SgdOptions& options)
      : Stepper("Sgd", parameters, options, options.weight_decay) {
    CheckRange("momentum", options.momentum, 1);
    if (options.momentum == 0) {
      if (options.nesterov) Fail("Sgd", "nesterov needs a momentum above 0");
      SetUpdate(kPrepareSgdUpdate, kSgdUpdate,
                [](DType) { return SgdAttributes(); });
      return;
    }
    AddSlots(&optim::State::velocity);
    SetUpdate(kPrepareMomentumUpdate, kMomentumUpdate, [&](DType) {
      return MomentumAttributes{options.momentum, options.nesterov};
    });
  }
};

// The gradient whose second moment is the smallest normal number. A smaller one
// has a moment of zero, and epsilon is all that its step is divided by.
double LeastEpsilon(DType dtype, double beta2) {
  const double smallest = VisitFloating(dtype, []<class T>(T) -> double {
    return std::numeric_limits<T>::min();
  });
  return std::sqrt(smallest / (1 - beta2));
}

class AdamStepper final : public Stepper {
 public:
  AdamStepper(const ParameterList& parameters,
              const optim::AdamOptions& options, bool decouples_decay)
      : Stepper(decouples_decay ? "AdamW" : "Adam", parameters, options,
                decouples_decay ? 0 : options.weight_decay.value_or(0)) {
    const double decay =
        decouples_decay ? options.weight_decay.value_or(0.01) : 0;
    CheckRange("beta1", options.beta1, 1);
    CheckRange("beta2", options.beta2, 1);
    CheckRange("epsilon", options.epsilon);
    CheckRange("weight_decay", decay);
    AddSlots(&optim::State::first_moment);
    AddSlots(&optim::State::second_moment);
    SetUpdate(kPrepareAdamUpdate, kAdamUpdate, [&](DType dtype) {
      const double epsilon =
          std::max(options.epsilon, LeastEpsilon(dtype, options.beta2));
      return AdamAttributes{options.beta1, options.beta2, epsilon, decay};
    });
  }
};

}  // namespace

Optimizer::Optimizer(const ParameterList& parameters,
                     const optim::SgdOptions& options)
    : stepper_(std::make_shared<SgdStepper>(parameters, options)) {}

Optimizer::Optimizer(const ParameterList& parameters,
                     const optim::AdamOptions& options, bool decouples_decay)
    : stepper_(std::make_shared<AdamStepper>(parameters, options,
                                             decouples_decay)) {}

void Optimizer::SetLearningRate(double learning_rate) const {
  stepper_->SetLearningRate(learning_rate);
}

const optim::State& Optimizer::state() const { return stepper_->state(); }

void Optimizer::Update(TensorWalk gradients, const Tensor& loss) const {
  stepper_->Step(gradients, loss);
}

}  // namespace tapeflow::internal
