#include "tapeflow/optim/first_order.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/core/schema.h"
#include "src/core/variable_handle.h"
#include "src/ops/collective/placement.h"
#include "src/ops/complex/parts.h"
#include "src/ops/nn/optimizer.h"
#include "tapeflow/core/attribute.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/placement.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/statistics.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

std::string Quoted(const std::string& path) {
  return path.empty() ? "the root" : Text("'", path, "'");
}

bool IsWithin(std::string_view path, std::string_view part) {
  return part.empty() ||
         (path.starts_with(part) &&
          (path.size() == part.size() || path[part.size()] == '.'));
}

bool IsWithinAny(std::string_view path, absl::Span<const std::string> parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return IsWithin(path, part); });
}

// The gradient whose second moment is the smallest normal number. A smaller one
// has a moment of zero, and epsilon is all that its step is divided by.
double LeastEpsilon(DType dtype, double beta2) {
  const double smallest = VisitFloating(
      RealDTypeOf(dtype),
      []<class T>(T) -> double { return std::numeric_limits<T>::min(); });
  return std::sqrt(smallest / (1 - beta2));
}

}  // namespace

// A step of any of the optimizers: the checks, the schedule, the clipping, and
// the order that makes it all or nothing.
class Stepper {
  using Slots = std::map<std::string, Tensor>;
  using Gradients = absl::InlinedVector<Tensor, 16>;

  struct Leaf {
    std::string path;
    TensorType type;
    bool is_trained;
  };

  struct Trained {
    std::string path;
    // The parameter, and then its state.
    std::vector<Tensor> variables;
    // Those of its preparation, which start with those of its update.
    std::vector<Attribute> attributes;
  };

 public:
  Stepper(const Stepper&) = delete;
  Stepper(const ParameterList& parameters, const optim::SgdOptions& options)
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

  Stepper(const ParameterList& parameters, const optim::AdamOptions& options,
          bool decouples_decay)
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
    const auto adam_for = [&](DType dtype) {
      const double epsilon =
          std::max(options.epsilon, LeastEpsilon(dtype, options.beta2));
      return AdamAttributes{options.beta1, options.beta2, epsilon, decay};
    };
    if (!options.lazy_moments) {
      SetUpdate(kPrepareAdamUpdate, kAdamUpdate, adam_for);
      return;
    }
    if (coupled_decay_ > 0) {
      Fail(name_,
           "weight_decay gives every row a gradient, which defeats "
           "lazy_moments; AdamW decays just the rows that it updates");
    }
    SetUpdate(kPrepareLazyAdamUpdate, kLazyAdamUpdate,
              [&](DType dtype) { return LazyAdamAttributes{adam_for(dtype)}; });
  }

  void Step(TensorWalk walk, const Tensor& loss) const {
    const WithoutDeviceScope no_scope;
    Gradients gradients = Match(walk);
    if (loss.defined() && !IsFloating(loss.dtype()))
      Fail(name_, "the loss must be floating, got ", loss.type());
    const Tensor steps = Snapshot(state_.step);
    const Tensor rate = RateAfter(steps);
    Gradients unclipped;
    if (clip_value_ || clip_norm_) unclipped = gradients;
    const Tensor norm = Clip(gradients);
    Tensor step = NextStep(steps, loss, rate, unclipped, norm);
    unclipped.clear();
    for (size_t i = 0; coupled_decay_ > 0 && i < gradients.size(); ++i)
      gradients[i] += coupled_decay_ * trained_[i].variables[0];

    const auto inputs_of = [&](size_t i) {
      absl::InlinedVector<const Tensor*, 6> inputs;
      for (const Tensor& each : trained_[i].variables) inputs.push_back(&each);
      inputs.insert(inputs.end(), {&gradients[i], &rate, &step});
      return inputs;
    };
    for (size_t i = 0; i < trained_.size(); ++i) {
      step = Apply(*prepare_, inputs_of(i), trained_[i].attributes);
      if (!spans_devices_) continue;
      Assign(state_.step, step - 1);
      step = state_.step + 1;
    }
    // A graph keeps its effects in order, and this one waits for every check.
    Assign(state_.step, step);
    for (size_t i = 0; i < trained_.size(); ++i) {
      const Attributes attributes(trained_[i].attributes.data(),
                                  update_->attribute_names.size());
      Apply({*update_, inputs_of(i), attributes, {}});
    }
  }

  void SetLearningRate(double learning_rate) const {
    CheckRange("learning_rate", learning_rate);
    const WithoutDeviceScope no_scope;
    Assign(state_.learning_rate, learning_rate);
  }

  const optim::State& state() const { return state_; }

 private:
  // `coupled_decay` times each parameter is added to its gradient.
  template <class Options>
  Stepper(const char* name, const ParameterList& parameters,
          const Options& options, double coupled_decay)
      : name_(name),
        schedule_(options.schedule),
        clip_value_(options.clip_value),
        clip_norm_(options.clip_norm),
        coupled_decay_(coupled_decay),
        check_finite_(options.check_finite) {
    for (const auto& [option, limit] : {std::pair("clip_value", clip_value_),
                                        std::pair("clip_norm", clip_norm_)}) {
      if (limit && !(*limit > 0))
        Fail(name_, option, " must be above 0, or left out, got ", *limit);
    }
    CheckRange("weight_decay", coupled_decay_);
    AddLeaves(parameters, options.frozen);
    const Device first = trained_[0].variables[0].device();
    spans_devices_ = std::ranges::any_of(trained_, [&](const Trained& each) {
      return each.variables[0].device() != first;
    });
    const DeviceScope home(spans_devices_ ? Device() : first);
    state_.step = Variable(Scalar(int64_t{0}));
    state_.learning_rate = Variable(Scalar(0.0));
    SetLearningRate(options.learning_rate);

    labels_.emplace_back("the loss");
    if (schedule_) labels_.emplace_back("the scheduled learning rate");
    if (clip_value_ || clip_norm_) {
      for (const Trained& each : trained_)
        labels_.push_back(GradientLabel(each.path));
    }
    if (clip_norm_) labels_.emplace_back("the joint norm of the gradients");
    std::string lines;
    for (size_t i = 1; i < labels_.size(); ++i) lines += labels_[i] + '\n';
    check_attributes_[0] = ToList(CountStepAttributes{name_, lines.c_str()});
    check_attributes_[1] =
        ToList(CountStepAttributes{name_, (labels_[0] + '\n' + lines).c_str()});
  }

  // Puts a variable of zeros beside each trained parameter, in that part of the
  // state. It is the next input of the parameter's update.
  void AddSlots(Slots optim::State::* part) {
    for (Trained& each : trained_) {
      const DeviceScope beside(each.variables[0].device());
      each.variables.push_back(Variable(ZerosLike(each.variables[0])));
      if (!(state_.*part).try_emplace(each.path, each.variables.back()).second)
        Fail(name_, "two parameters have the path ", Quoted(each.path),
             "; give them different keys");
    }
  }

  // Chooses the ops of src/ops/nn/optimizer.h, and their attributes for a
  // dtype.
  template <class Update, class AttributesFor>
  void SetUpdate(const Schema<Preparation<Update>>& prepare,
                 const Schema<Update>& update, AttributesFor attributes_for) {
    prepare_ = &prepare;
    update_ = &update;
    for (Trained& each : trained_) {
      const auto list =
          ToList(Preparation<Update>{attributes_for(each.variables[0].dtype()),
                                     name_, each.path.c_str(), check_finite_});
      each.attributes.assign(list.begin(), list.end());
    }
  }

  void CheckRange(
      const char* option, double value,
      double limit = std::numeric_limits<double>::infinity()) const {
    if (!(value >= 0 && value < limit))
      Fail(name_, option, " must be at least 0 and below ", limit, ", got ",
           value);
  }

  void AddLeaves(const ParameterList& parameters,
                 absl::Span<const std::string> frozen) {
    for (const std::string& part : frozen) {
      if (std::ranges::none_of(parameters.paths, [&](std::string_view path) {
            return IsWithin(path, part);
          })) {
        Fail(name_, "frozen names '", part, "', but no parameter is there",
             parameters.paths.empty()
                 ? ""
                 : Text("; the first is at ", Quoted(parameters.paths[0])));
      }
    }
    std::map<const AbstractTensorHandle*, std::string> places;
    for (size_t i = 0; i < parameters.leaves.size(); ++i) {
      const std::string& path = parameters.paths[i];
      const Tensor& leaf = parameters.leaves[i];
      const bool is_trained = IsDifferentiable(leaf.dtype()) &&
                              !IsWithinAny(path, frozen) &&
                              !IsWithinAny(path, parameters.frozen);
      leaves_.push_back({path, leaf.type(), is_trained});
      if (!is_trained) continue;
      if (!leaf.handle().assignable()) {
        Fail(name_, "the parameter at ", Quoted(path), " (", leaf.type(),
             ") must be a variable; make the parameters with Variable(tree)");
      }
      trained_.push_back({path, {StripTransparent(leaf)}, {}});
      const auto [place, is_new] =
          places.try_emplace(&StripTransparent(leaf).handle(), path);
      if (!is_new) {
        Fail(
            name_, Quoted(place->second), " and ", Quoted(path),
            " are one variable; to share a parameter, keep it in the tree once "
            "and use it twice");
      }
    }
    if (trained_.empty())
      Fail(name_,
           "has nothing to train; it needs a floating variable that is not "
           "frozen");
  }

  // The gradients of the trained parameters. Throws unless the trees match.
  Gradients Match(TensorWalk walk) const {
    Gradients gradients;
    auto leaf = leaves_.begin();
    walk([&](const TreePath* path, const Tensor& gradient) {
      if (leaf == leaves_.end() || ToString(path) != leaf->path)
        FailToMatch(walk);
      if (leaf->is_trained) {
        if (gradient.type() != leaf->type) {
          Fail(name_, "the parameter at ", Quoted(leaf->path), " is ",
               leaf->type, " but its gradient is ", gradient.type());
        }
        gradients.push_back(Snapshot(gradient));
      }
      ++leaf;
    });
    if (leaf != leaves_.end()) FailToMatch(walk);
    return gradients;
  }

  [[noreturn]] void FailToMatch(TensorWalk walk) const {
    constexpr const char* kLead =
        "the gradients must be a tree like the parameters, but ";
    std::vector<std::string> paths;
    walk([&](const TreePath* path, const Tensor&) {
      paths.push_back(ToString(path));
    });
    const auto [leaf, path] =
        std::ranges::mismatch(leaves_, paths, {}, &Leaf::path);
    if (leaf == leaves_.end())
      Fail(name_, kLead, "there is no parameter for the gradient at ",
           Quoted(*path));
    if (path == paths.end())
      Fail(name_, kLead, "there is no gradient for the parameter at ",
           Quoted(leaf->path));
    Fail(name_, kLead, "the parameter at ", Quoted(leaf->path),
         " meets a gradient at ", Quoted(*path));
  }

  Tensor RateAfter(const Tensor& steps) const {
    if (!schedule_) return Snapshot(state_.learning_rate);
    const Tensor factor = schedule_(Cast(steps, DType::kFloat64));
    if (!factor.defined() || factor.rank() != 0) {
      Fail(name_, "the schedule must give a tensor of rank 0, got ",
           factor.defined() ? Text(factor.type()) : "an undefined one");
    }
    return state_.learning_rate * Cast(factor, DType::kFloat64);
  }

  // Gives the joint norm, if it clips by that.
  Tensor Clip(Gradients& gradients) const {
    if (clip_value_) {
      for (Tensor& gradient : gradients)
        gradient = MapParts(gradient, [&](const Tensor& part) {
          return Clamp(part, -*clip_value_, *clip_value_);
        });
    }
    if (!clip_norm_) return {};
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
        Minimum(std::sqrt(*clip_norm_) / Sqrt(norm + 1e-6), 1) + norm * 0;
    for (Tensor& gradient : gradients) {
      const Tensor factor = Cast(root, gradient.dtype());
      gradient = gradient * factor * factor;
    }
    return norm;
  }

  // The number of this step, once the tensors that it is given are found
  // finite. The gradients are needed only where clipping would hide them.
  Tensor NextStep(const Tensor& steps, const Tensor& loss, const Tensor& rate,
                  const Gradients& unclipped, const Tensor& norm) const {
    if (!check_finite_) return steps + 1;
    absl::InlinedVector<const Tensor*, 20> inputs = {&steps};
    const Tensor near_loss =
        loss.defined() && IsPlaced(state_.step) ? CopyLike(loss, steps) : loss;
    if (loss.defined()) inputs.push_back(&near_loss);
    if (schedule_) inputs.push_back(&rate);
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

  const char* name_;
  optim::Schedule schedule_;
  std::optional<double> clip_value_;
  std::optional<double> clip_norm_;
  double coupled_decay_;
  bool check_finite_;
  std::vector<Leaf> leaves_;
  std::vector<Trained> trained_;
  const OpDef* prepare_ = nullptr;
  const OpDef* update_ = nullptr;
  // The count and the rate are on the device of the parameters, unless those
  // are spread over several. They are then on the host, which all can read.
  bool spans_devices_ = false;
  // What NextStep checks, in order, and its op's attributes without the loss
  // and with it.
  std::vector<std::string> labels_;
  std::array<Attribute, kNumAttributes<CountStepAttributes>>
      check_attributes_[2];
  optim::State state_;
};

Optimizer::Optimizer(const ParameterList& parameters,
                     const optim::SgdOptions& options)
    : stepper_(std::make_shared<Stepper>(parameters, options)) {}

Optimizer::Optimizer(const ParameterList& parameters,
                     const optim::AdamOptions& options, bool decouples_decay)
    : stepper_(
          std::make_shared<Stepper>(parameters, options, decouples_decay)) {}

void Optimizer::SetLearningRate(double learning_rate) const {
  stepper_->SetLearningRate(learning_rate);
}

const optim::State& Optimizer::state() const { return stepper_->state(); }

void Optimizer::Update(TensorWalk gradients, const Tensor& loss) const {
  stepper_->Step(gradients, loss);
}

}  // namespace tapeflow::internal
