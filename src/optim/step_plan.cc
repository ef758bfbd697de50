#include "src/optim/step_plan.h"

#include <cmath>
#include <utility>

#include "absl/types/span.h"
#include "src/core/fail.h"
#include "src/core/placement.h"
#include "src/core/variable_handle.h"
#include "src/ops/collective/placement.h"
#include "src/ops/complex/parts.h"
#include "src/ops/math/narrow.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/placement.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/statistics.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {

StepPlan::StepPlan(const char* name, ParameterTree parameters,
                   const Limits& limits, std::vector<Rate> rates,
                   std::vector<Update> updates, optim::State state,
                   bool spans_devices)
    : name_(name),
      parameters_(std::move(parameters)),
      limits_(limits),
      rates_(std::move(rates)),
      updates_(std::move(updates)),
      state_(std::move(state)),
      spans_devices_(spans_devices) {
  labels_.emplace_back("the loss");
  for (const Rate& rate : rates_) {
    if (rate.schedule) labels_.emplace_back("the scheduled learning rate");
  }
  if (clips()) {
    for (const ParameterTree::Parameter& each : parameters_.trained())
      labels_.push_back(GradientLabel(each.path));
  }
  if (limits_.clip_norm)
    labels_.emplace_back("the joint norm of the gradients");
  std::string lines;
  for (size_t i = 1; i < labels_.size(); ++i) lines += labels_[i] + '\n';
  check_attributes_[0] = ToList(CountStepAttributes{name_, lines.c_str()});
  check_attributes_[1] =
      ToList(CountStepAttributes{name_, (labels_[0] + '\n' + lines).c_str()});
}

void StepPlan::Step(TensorWalk walk, const Tensor& loss) const {
  const WithoutDeviceScope no_scope;
  GradientList gradients = parameters_.Match(walk);
  if (loss.defined() && !IsFloating(loss.dtype()))
    Fail(name_, "the loss must be floating, got ", loss.type());
  const Tensor steps = Snapshot(state_.step);
  Rates rates;
  for (const Rate& rate : rates_) rates.push_back(RateAfter(rate, steps));
  GradientList unclipped;
  if (clips()) {
    for (Tensor& gradient : gradients) gradient = Widen(gradient);
    unclipped = gradients;
  }
  const Tensor norm = Clip(gradients);
  Tensor step = NextStep(steps, loss, rates, unclipped, norm);
  unclipped.clear();
  for (size_t i = 0; i < updates_.size(); ++i) {
    const Update& update = updates_[i];
    if (update.coupled_decay == 0) continue;
    const Tensor& parameter = update.variables[0];
    gradients[i] = Widen(gradients[i]);
    gradients[i] += update.coupled_decay *
                    (IsNarrow(parameter.dtype())
                         ? CurrentMaster(parameter, update.variables[1])
                         : parameter);
  }

  const auto inputs_of = [&](size_t i) {
    absl::InlinedVector<const Tensor*, 7> inputs;
    for (const Tensor& each : updates_[i].variables) inputs.push_back(&each);
    inputs.insert(inputs.end(),
                  {&gradients[i], &rates[updates_[i].rate], &step});
    return inputs;
  };
  for (size_t i = 0; i < updates_.size(); ++i) {
    step = Apply(*updates_[i].prepare, inputs_of(i), updates_[i].attributes);
    if (!spans_devices_) continue;
    Assign(state_.step, step - 1);
    step = state_.step + 1;
  }
  // A graph keeps its effects in order, and this one waits for every check.
  Assign(state_.step, step);
  for (size_t i = 0; i < updates_.size(); ++i) {
    const OpDef& op = *updates_[i].apply;
    const Attributes attributes(updates_[i].attributes.data(),
                                op.attribute_names.size());
    Apply({op, inputs_of(i), attributes, {}});
  }
}

Tensor StepPlan::RateAfter(const Rate& rate, const Tensor& steps) const {
  if (!rate.schedule) return Snapshot(rate.base);
  const Tensor factor = rate.schedule(Cast(steps, DType::kFloat64));
  if (!factor.defined() || factor.rank() != 0) {
    Fail(name_, "the schedule must give a tensor of rank 0, got ",
         factor.defined() ? Text(factor.type()) : "an undefined one");
  }
  return rate.base * Cast(factor, DType::kFloat64);
}

Tensor StepPlan::Clip(GradientList& gradients) const {
  if (limits_.clip_value) {
    const double limit = *limits_.clip_value;
    for (Tensor& gradient : gradients) {
      gradient = MapParts(gradient, [&](const Tensor& part) {
        return Clamp(part, -limit, limit);
      });
    }
  }
  if (!limits_.clip_norm) return {};
  const double limit = *limits_.clip_norm;
  std::vector<Tensor> norms;
  norms.reserve(gradients.size());
  for (const Tensor& gradient : gradients) {
    const Tensor norm = Cast(Norm(gradient), DType::kFloat64);
    norms.push_back(spans_devices_ ? CopyTo(norm, Device()) : norm);
  }
  Tensor norm = Norm(Stack(norms));
  // The scale may underflow where its root does not. A norm that overflowed
  // makes it NaN, since 0 would pass for a step.
  const Tensor root =
      Minimum(std::sqrt(limit) / Sqrt(norm + 1e-6), 1) + norm * 0;
  for (Tensor& gradient : gradients) {
    const Tensor factor = Cast(root, gradient.dtype());
    gradient = gradient * factor * factor;
  }
  return norm;
}

Tensor StepPlan::NextStep(const Tensor& steps, const Tensor& loss,
                          const Rates& rates, const GradientList& unclipped,
                          const Tensor& norm) const {
  if (!limits_.check_finite) return steps + 1;
  absl::InlinedVector<const Tensor*, 20> inputs = {&steps};
  const Tensor near_loss =
      loss.defined() && IsPlaced(state_.step) ? CopyLike(loss, steps) : loss;
  if (loss.defined()) inputs.push_back(&near_loss);
  for (size_t i = 0; i < rates.size(); ++i) {
    if (rates_[i].schedule) inputs.push_back(&rates[i]);
  }
  for (const Tensor& gradient : unclipped) inputs.push_back(&gradient);
  if (norm.defined()) inputs.push_back(&norm);
  const auto& attributes = check_attributes_[loss.defined() ? 1 : 0];
  if (!spans_devices_) return Apply(kCountFiniteStep, inputs, attributes);
  // Each tensor is checked on its own device. The count goes back to the host
  // through its variable, unchanged, so that the step waits for every check.
  auto label = labels_.begin() + (loss.defined() ? 0 : 1);
  for (const Tensor* input : absl::MakeConstSpan(inputs).subspan(1)) {
    Assign(state_.step, Apply(kCountFiniteStep, {&state_.step, input},
                              {name_, label++->c_str()}) -
                            1);
  }
  return state_.step + 1;
}

}  // namespace tapeflow::internal
