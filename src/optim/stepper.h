// The part of a step that all first-order optimizers share: the checks, the
// schedule, the clipping, and the order that makes it all or nothing.

#ifndef TAPEFLOW_SRC_OPTIM_STEPPER_H_
#define TAPEFLOW_SRC_OPTIM_STEPPER_H_

#include <array>
#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "src/core/schema.h"
#include "src/ops/nn/optimizer.h"
#include "tapeflow/core/attribute.h"
#include "tapeflow/optim/first_order.h"

namespace tapeflow::internal {

class Stepper {
 public:
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  virtual ~Stepper() = default;

  void Step(TensorWalk walk, const Tensor& loss) const;
  void SetLearningRate(double learning_rate) const;
  const optim::State& state() const { return state_; }

 protected:
  using Slots = std::map<std::string, Tensor>;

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
    Initialize(parameters, options.frozen, options.learning_rate);
  }

  // Puts a variable of zeros beside each trained parameter, in that part of the
  // state. It is the next input of the parameter's update.
  void AddSlots(Slots optim::State::* part);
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
  void CheckRange(const char* option, double value,
                  double limit = std::numeric_limits<double>::infinity()) const;

 private:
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

  void Initialize(const ParameterList& parameters,
                  absl::Span<const std::string> frozen, double learning_rate);
  void AddLeaves(const ParameterList& parameters,
                 absl::Span<const std::string> frozen);
  // The gradients of the trained parameters. Throws unless the trees match.
  Gradients Match(TensorWalk walk) const;
  [[noreturn]] void FailToMatch(TensorWalk walk) const;
  Tensor RateAfter(const Tensor& steps) const;
  // Gives the joint norm, if it clips by that.
  Tensor Clip(Gradients& gradients) const;
  // The number of this step, once the tensors that it is given are found
  // finite. The gradients are needed only where clipping would hide them.
  Tensor NextStep(const Tensor& steps, const Tensor& loss, const Tensor& rate,
                  const Gradients& unclipped, const Tensor& norm) const;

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

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPTIM_STEPPER_H_
