#include "tapeflow/optim/first_order.h"

#include <limits>
#include <utility>

#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/variable_handle.h"
#include "src/ops/optimizer.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow {
namespace {
constexpr double kInfinity = std::numeric_limits<double>::infinity();
}  // namespace

namespace internal {

Optimizer::Optimizer(const char* name, std::vector<Tensor> parameters,
                     double learning_rate)
    : name_(name),
      parameters_(std::move(parameters)),
      learning_rate_(Variable(Scalar(0.0))) {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    Tensor& parameter = parameters_[i];
    if (!parameter.handle().assignable() || !IsFloating(parameter.dtype())) {
      Fail(name_, "parameter ", i, " (", parameter.type(),
           ") must be a floating variable; make the parameters with "
           "Variable(tree)");
    }
    parameter = StripTransparent(parameter);
  }
  SetLearningRate(learning_rate);
}

void Optimizer::SetLearningRate(double learning_rate) const {
  CheckRange("learning_rate", learning_rate, kInfinity);
  Assign(learning_rate_, learning_rate);
}

void Optimizer::CheckGradients(absl::Span<const Tensor> gradients) const {
  if (gradients.size() != parameters_.size()) {
    Fail(name_, "got ", gradients.size(), " gradients for ", parameters_.size(),
         " parameters");
  }
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].type() != parameters_[i].type()) {
      Fail(name_, "parameter ", i, " is ", parameters_[i].type(),
           " but its gradient is ", gradients[i].type());
    }
  }
}

std::vector<Tensor> Optimizer::NewSlots() const {
  return Variable(MapTree(ZerosLike, parameters_));
}

void Optimizer::CheckRange(const char* option, double value,
                           double limit) const {
  if (!(value >= 0 && value < limit)) {
    Fail(name_, option, " must be at least 0 and below ", limit, ", got ",
         value);
  }
}

}  // namespace internal

namespace optim {

void Sgd::Initialize(const SgdOptions& options) {
  CheckRange("momentum", options.momentum, 1);
  momentum_ = options.momentum;
  if (momentum_ > 0) velocities_ = NewSlots();
}

void Sgd::Update(std::vector<Tensor> gradients) const {
  CheckGradients(gradients);
  Tensor rate;
  for (size_t i = 0; i < gradients.size(); ++i) {
    Tensor& direction = gradients[i];
    if (!rate.defined() || rate.dtype() != direction.dtype())
      rate = Cast(learning_rate(), direction.dtype());
    if (momentum_ > 0) {
      direction = momentum_ * velocities_[i] + direction;
      Assign(velocities_[i], direction);
    }
    Assign(parameters()[i], parameters()[i] - rate * direction);
  }
}

void Adam::Initialize() {
  CheckRange("beta1", options_.beta1, 1);
  CheckRange("beta2", options_.beta2, 1);
  CheckRange("epsilon", options_.epsilon, kInfinity);
  CheckRange("weight_decay", options_.weight_decay, kInfinity);
  first_moments_ = NewSlots();
  second_moments_ = NewSlots();
  steps_ = Variable(Scalar(int64_t{0}));
}

void Adam::Update(absl::Span<const Tensor> gradients) const {
  CheckGradients(gradients);
  const Tensor step = steps_ + 1;
  const Tensor rate = internal::Snapshot(learning_rate());
  const Attribute attributes[] = {options_.beta1, options_.beta2,
                                  options_.epsilon, options_.weight_decay};
  for (size_t i = 0; i < gradients.size(); ++i) {
    internal::Apply({internal::kAdamUpdate,
                     {&parameters()[i], &first_moments_[i], &second_moments_[i],
                      &gradients[i], &rate, &step},
                     attributes,
                     {}});
  }
  Assign(steps_, step);
}

}  // namespace optim
}  // namespace tapeflow
