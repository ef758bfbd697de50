// From an optimizer's options to its state and the plan of its step.

#include "tapeflow/optim/first_order.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "src/core/fail.h"
#include "src/core/placement.h"
#include "src/core/schema.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/optimizer.h"
#include "src/optim/parameter_tree.h"
#include "src/optim/step_plan.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/placement.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

// The gradient whose second moment is the smallest normal number. A smaller one
// has a moment of zero, and epsilon is all that its step is divided by.
double LeastEpsilon(DType dtype, double beta2) {
  const double smallest = VisitFloating(
      ComputedDTypeOf(RealDTypeOf(dtype)),
      []<class T>(T) -> double { return std::numeric_limits<T>::min(); });
  return std::sqrt(smallest / (1 - beta2));
}

void CheckOptionRange(const std::string& who, const char* option, double value,
                      double limit = std::numeric_limits<double>::infinity()) {
  if (!(value >= 0 && value < limit))
    Fail(who, option, " must be at least 0 and below ", limit, ", got ", value);
}

// Makes the state of an optimizer, and the updates of its parameters.
class StepPlanner {
  using Slots = std::map<std::string, Tensor>;

 public:
  template <class Options>
  StepPlanner(const char* name, const ParameterList& parameters,
              const Options& options)
      : name_(name),
        tree_(name, parameters, options.frozen),
        limits_{options.clip_value, options.clip_norm, options.check_finite} {
    Start(options.learning_rate, options.schedule);
    for (const auto& group : options.groups) {
      tree_.AddGroup(static_cast<int>(rate_of_group_.size()), group.paths,
                     group.where);
      AddGroupRate(group.learning_rate, group.schedule);
    }
  }

  // These plan the parameters of one group, or with kNoGroup all the others.

  void PlanSgd(int group, double momentum, bool nesterov, double decay) {
    const std::string who = NameOf(group);
    CheckOptionRange(who, "weight_decay", decay);
    CheckOptionRange(who, "momentum", momentum, 1);
    if (nesterov && momentum == 0)
      Fail(who, "nesterov needs a momentum above 0");
    for (const size_t i : StartUpdates(group, decay)) {
      if (momentum == 0) {
        SetOps(i, SgdAttributes(), kSgdOps);
        continue;
      }
      AddSlot(i, state_.velocity);
      SetOps(i, MomentumAttributes{momentum, nesterov}, kMomentumOps);
    }
  }

  void PlanAdam(int group, const AdamAttributes& given, bool is_lazy,
                bool decouples_decay) {
    const std::string who = NameOf(group);
    CheckOptionRange(who, "beta1", given.beta1, 1);
    CheckOptionRange(who, "beta2", given.beta2, 1);
    CheckOptionRange(who, "epsilon", given.epsilon);
    CheckOptionRange(who, "weight_decay", given.weight_decay);
    const double coupled_decay = decouples_decay ? 0 : given.weight_decay;
    if (is_lazy && coupled_decay > 0) {
      Fail(who,
           "weight_decay gives every row a gradient, which defeats "
           "lazy_moments; AdamW decays just the rows that it updates");
    }
    for (const size_t i : StartUpdates(group, coupled_decay)) {
      AddSlot(i, state_.first_moment);
      AddSlot(i, state_.second_moment);
      AdamAttributes adam = given;
      const DType dtype = tree_.trained()[i].variable.dtype();
      adam.epsilon = std::max(adam.epsilon, LeastEpsilon(dtype, adam.beta2));
      if (!decouples_decay) adam.weight_decay = 0;
      if (is_lazy) {
        SetOps(i, LazyAdamAttributes{adam}, kLazyAdamOps);
      } else {
        SetOps(i, adam, kAdamOps);
      }
    }
  }

  std::shared_ptr<const StepPlan> Finish() && {
    return std::make_shared<StepPlan>(name_, std::move(tree_), limits_,
                                      std::move(rates_), std::move(updates_),
                                      std::move(state_), spans_devices_);
  }

 private:
  std::string NameOf(int group) const {
    return group == ParameterTree::kNoGroup ? name_
                                            : Text(name_, ": group ", group);
  }

  void Start(double learning_rate, const optim::Schedule& schedule) {
    for (const auto& [option, limit] :
         {std::pair("clip_value", limits_.clip_value),
          std::pair("clip_norm", limits_.clip_norm)}) {
      if (limit && !(*limit > 0))
        Fail(name_, option, " must be above 0, or left out, got ", *limit);
    }
    CheckOptionRange(name_, "learning_rate", learning_rate);
    const Device first = tree_.trained()[0].variable.device();
    for (const ParameterTree::Parameter& each : tree_.trained())
      spans_devices_ |= each.variable.device() != first;
    const DeviceScope home(spans_devices_ ? Device() : first);
    state_.step = Variable(Scalar(int64_t{0}));
    state_.learning_rate = Variable(Scalar(learning_rate));
    rates_.push_back({state_.learning_rate, schedule});
    updates_.resize(tree_.trained().size());
  }

  // A group that has neither a rate nor a schedule shares the first rate.
  void AddGroupRate(const std::optional<double>& learning_rate,
                    const std::optional<optim::Schedule>& schedule) {
    const auto group = static_cast<int>(rate_of_group_.size());
    rate_of_group_.push_back(learning_rate || schedule ? rates_.size() : 0);
    if (rate_of_group_.back() == 0) return;
    StepPlan::Rate rate = rates_[0];
    if (schedule) rate.schedule = *schedule;
    if (learning_rate) {
      CheckOptionRange(NameOf(group), "learning_rate", *learning_rate);
      const DeviceScope home(state_.step.device());
      rate.base = Variable(Scalar(*learning_rate));
      state_.group_learning_rate[std::to_string(group)] = rate.base;
    }
    rates_.push_back(std::move(rate));
  }

  // Gives the places of the group's parameters.
  std::vector<size_t> StartUpdates(int group, double coupled_decay) {
    std::vector<size_t> members;
    for (size_t i = 0; i < updates_.size(); ++i) {
      const ParameterTree::Parameter& each = tree_.trained()[i];
      if (each.group != group) continue;
      members.push_back(i);
      updates_[i] = {
          .variables = {each.variable},
          .coupled_decay = coupled_decay,
          .rate = group == ParameterTree::kNoGroup ? 0 : rate_of_group_[group]};
      if (!IsNarrow(each.variable.dtype())) continue;
      const DeviceScope beside(each.variable.device());
      AddVariable(i, state_.master, Widen(each.variable));
    }
    return members;
  }

  // Puts a variable of zeros beside the parameter.
  void AddSlot(size_t i, Slots& part) {
    const Tensor& computed = updates_[i].variables.back();
    const DeviceScope beside(computed.device());
    AddVariable(i, part, ZerosLike(computed));
  }

  // The variable goes in that part of the state, and is the next input of the
  // parameter's update.
  void AddVariable(size_t i, Slots& part, const Tensor& initial) {
    const std::string& path = tree_.trained()[i].path;
    updates_[i].variables.push_back(Variable(initial));
    if (!part.try_emplace(path, updates_[i].variables.back()).second) {
      Fail(name_, "two parameters have the path ", QuotedPath(path),
           "; give them different keys");
    }
  }

  template <class Update>
  void SetOps(size_t i, const Update& attributes,
              const UpdateOps<Update>& ops) {
    const ParameterTree::Parameter& each = tree_.trained()[i];
    StepPlan::Update& update = updates_[i];
    const bool is_mixed = IsNarrow(each.variable.dtype());
    update.prepare = is_mixed ? &ops.prepare_mixed : &ops.prepare;
    update.apply = is_mixed ? &ops.update_mixed : &ops.update;
    const auto list = ToList(Preparation<Update>{
        attributes, name_, each.path.c_str(), limits_.check_finite});
    update.attributes.assign(list.begin(), list.end());
  }

  const char* name_;
  ParameterTree tree_;
  StepPlan::Limits limits_;
  std::vector<StepPlan::Rate> rates_;
  std::vector<size_t> rate_of_group_;
  std::vector<StepPlan::Update> updates_;
  optim::State state_;
  bool spans_devices_ = false;
};

}  // namespace

Optimizer::Optimizer(const ParameterList& parameters,
                     const optim::SgdOptions& options) {
  StepPlanner planner("Sgd", parameters, options);
  planner.PlanSgd(ParameterTree::kNoGroup, options.momentum, options.nesterov,
                  options.weight_decay);
  int number = 0;
  for (const optim::SgdGroup& group : options.groups) {
    const double momentum = group.momentum.value_or(options.momentum);
    planner.PlanSgd(number++, momentum,
                    group.nesterov.value_or(options.nesterov && momentum > 0),
                    group.weight_decay.value_or(options.weight_decay));
  }
  plan_ = std::move(planner).Finish();
}

Optimizer::Optimizer(const ParameterList& parameters,
                     const optim::AdamOptions& options, bool decouples_decay) {
  StepPlanner planner(decouples_decay ? "AdamW" : "Adam", parameters, options);
  const double decay =
      options.weight_decay.value_or(decouples_decay ? 0.01 : 0);
  planner.PlanAdam(ParameterTree::kNoGroup,
                   {options.beta1, options.beta2, options.epsilon, decay},
                   options.lazy_moments, decouples_decay);
  int number = 0;
  for (const optim::AdamGroup& group : options.groups) {
    planner.PlanAdam(number++,
                     {group.beta1.value_or(options.beta1),
                      group.beta2.value_or(options.beta2),
                      group.epsilon.value_or(options.epsilon),
                      group.weight_decay.value_or(decay)},
                     group.lazy_moments.value_or(options.lazy_moments),
                     decouples_decay);
  }
  plan_ = std::move(planner).Finish();
}

void Optimizer::SetLearningRate(double learning_rate) const {
  CheckOptionRange(plan_->name(), "learning_rate", learning_rate);
  const WithoutDeviceScope no_scope;
  Assign(state().learning_rate, learning_rate);
}

void Optimizer::SetGroupLearningRate(int group, double learning_rate) const {
  CheckOptionRange(plan_->name(), "learning_rate", learning_rate);
  const auto found = state().group_learning_rate.find(std::to_string(group));
  if (found == state().group_learning_rate.end()) {
    Fail(
        plan_->name(), "it has no group ", group,
        " with a learning_rate of its own; give that group one in the options");
  }
  const WithoutDeviceScope no_scope;
  Assign(found->second, learning_rate);
}

const optim::State& Optimizer::state() const { return plan_->state(); }

void Optimizer::Update(TensorWalk gradients, const Tensor& loss) const {
  plan_->Step(gradients, loss);
}

}  // namespace tapeflow::internal
