#include "tapeflow/optim/first_order.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "src/core/fail.h"
#include "src/ops/optimizer.h"
#include "src/optim/stepper.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

class SgdStepper final : public Stepper {
 public:
  SgdStepper(const ParameterList& parameters, const optim::SgdOptions& options)
      : Stepper("Sgd", parameters, options, options.weight_decay),
        momentum_(options.momentum),
        nesterov_(options.nesterov) {
    CheckRange("momentum", momentum_, 1);
    if (nesterov_ && momentum_ == 0)
      Fail("Sgd", "nesterov needs a momentum above 0");
    if (momentum_ > 0) velocities_ = NewSlots(&optim::State::velocity);
  }

 private:
  void Update(absl::Span<Tensor> gradients, const Tensor& rate,
              const Tensor& /*step*/) const override {
    Tensor narrow_rate = rate;
    for (size_t i = 0; i < gradients.size(); ++i) {
      Tensor& direction = gradients[i];
      if (narrow_rate.dtype() != direction.dtype())
        narrow_rate = Cast(rate, direction.dtype());
      if (momentum_ > 0) {
        const Tensor velocity = momentum_ * velocities_[i] + direction;
        Assign(velocities_[i], velocity);
        direction = nesterov_ ? momentum_ * velocity + direction : velocity;
      }
      Assign(trained()[i], trained()[i] - narrow_rate * direction);
    }
  }

  double momentum_;
  bool nesterov_;
  std::vector<Tensor> velocities_;
};

// The gradient whose second moment is the smallest normal number. A smaller one
// has a moment of zero, and epsilon is all that its step is divided by.
double LeastEpsilon(DType dtype, double beta2) {
  const double smallest = dtype == DType::kFloat32
                              ? std::numeric_limits<float>::min()
                              : std::numeric_limits<double>::min();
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
    for (const Tensor& parameter : trained()) {
      const double epsilon = std::max(
          options.epsilon, LeastEpsilon(parameter.dtype(), options.beta2));
      attributes_.push_back({options.beta1, options.beta2, epsilon, decay});
    }
    first_moments_ = NewSlots(&optim::State::first_moment);
    second_moments_ = NewSlots(&optim::State::second_moment);
  }

 private:
  void Update(absl::Span<Tensor> gradients, const Tensor& rate,
              const Tensor& step) const override {
    for (size_t i = 0; i < gradients.size(); ++i) {
      Apply({kAdamUpdate,
             {&trained()[i], &first_moments_[i], &second_moments_[i],
              &gradients[i], &rate, &step},
             attributes_[i],
             {}});
    }
  }

  std::vector<std::vector<Attribute>> attributes_;
  std::vector<Tensor> first_moments_;
  std::vector<Tensor> second_moments_;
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
