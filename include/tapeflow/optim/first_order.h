// Optimizers that follow the gradient. All their state is in variables, so Step
// can be traced, and a copy of an optimizer is the same optimizer.

#ifndef TAPEFLOW_OPTIM_FIRST_ORDER_H_
#define TAPEFLOW_OPTIM_FIRST_ORDER_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/nn/frozen.h"
#include "tapeflow/optim/schedule.h"

namespace tapeflow {
namespace optim {

// Whether the parameter at `path` belongs in a group.
using ParameterTest =
    std::function<bool(const std::string& path, const Tensor& parameter)>;

// Parameters with options of their own. What is left out is as in SgdOptions.
struct SgdGroup {
  // The group has the parameters within these parts of the tree, such as
  // "blocks.0", that pass this test. One of the two may be left out.
  std::vector<std::string> paths = {};
  ParameterTest where = nullptr;
  std::optional<double> learning_rate = {};
  std::optional<double> momentum = {};
  std::optional<bool> nesterov = {};
  std::optional<double> weight_decay = {};
  // `nullptr` keeps the group's rate constant.
  std::optional<Schedule> schedule = {};
};

// The same for AdamOptions.
struct AdamGroup {
  std::vector<std::string> paths = {};
  ParameterTest where = nullptr;
  std::optional<double> learning_rate = {};
  std::optional<double> beta1 = {};
  std::optional<double> beta2 = {};
  std::optional<double> epsilon = {};
  std::optional<double> weight_decay = {};
  std::optional<Schedule> schedule = {};
  std::optional<bool> lazy_moments = {};
};

// For Sgd.
struct SgdOptions {
  double learning_rate = 0.01;
  // The share of the velocity that each step keeps.
  double momentum = 0;
  // Steps along gradient + momentum velocity. It needs momentum.
  bool nesterov = false;
  // Adds this multiple of each parameter to its gradient, after clipping.
  double weight_decay = 0;
  // Multiplies the learning rate.
  Schedule schedule = nullptr;
  // Limits the size of each element of the gradients.
  std::optional<double> clip_value = {};
  // Then scales them all by min(1, clip_norm / (their joint norm + 1e-6)).
  std::optional<double> clip_norm = {};
  // Paths of parts of the tree to leave alone, such as "blocks.0".
  std::vector<std::string> frozen = {};
  // Whether Step refuses a NaN, an infinity or an overflow.
  bool check_finite = true;
  // A parameter may be in one of these, and otherwise has the options above.
  // Clipping is over all the parameters together.
  std::vector<SgdGroup> groups = {};
};

// For Adam and AdamW. From `schedule` on, these are as in SgdOptions.
struct AdamOptions {
  double learning_rate = 1e-3;
  // The shares that each step keeps of the mean gradient and of its mean
  // square.
  double beta1 = 0.9;
  double beta2 = 0.999;
  // Added to the root of that mean square, which divides the step.
  double epsilon = 1e-8;
  // By default 0 for Adam and 0.01 for AdamW.
  std::optional<double> weight_decay = {};
  Schedule schedule = nullptr;
  std::optional<double> clip_value = {};
  std::optional<double> clip_norm = {};
  std::vector<std::string> frozen = {};
  bool check_finite = true;
  // Leaves alone each row, along a parameter's first axis, whose gradient is
  // all zeros: neither it nor its moments change. A step on a large table then
  // costs only the rows that were gathered.
  bool lazy_moments = false;
  std::vector<AdamGroup> groups = {};
};

// All that an optimizer remembers, as a tree of its variables. The maps go by
// the paths of the parameters that are trained.
struct State {
  Tensor step;                             // int64: how many have been taken.
  Tensor learning_rate;                    // float64, before the schedule.
  std::map<std::string, Tensor> velocity;  // Of Sgd with momentum.
  std::map<std::string, Tensor> first_moment;  // Of Adam and AdamW.
  std::map<std::string, Tensor> second_moment;
  // A float32 copy of each float16 or bfloat16 parameter, which gathers updates
  // too small for it. The rest of that parameter's state is float32 too.
  std::map<std::string, Tensor> master = {};
  // By the number of each group that has a learning rate of its own.
  std::map<std::string, Tensor> group_learning_rate = {};
  TAPEFLOW_FIELDS(step, learning_rate, velocity, first_moment, second_moment,
                  master, group_learning_rate);
};

}  // namespace optim

namespace internal {

// A tree of parameters, without its C++ type.
struct ParameterList {
  template <class Tree>
  static ParameterList Of(const Tree& tree) {
    ParameterList list;
    VisitTensors(
        "",
        [&](const TreePath* path, const Tensor& leaf) {
          list.paths.push_back(ToString(path));
          list.leaves.push_back(leaf);
        },
        tree);
    VisitLeaves<AnyFrozen>(
        "",
        [&](const TreePath* path, const auto&) {
          list.frozen.push_back(ToString(path));
        },
        tree);
    return list;
  }

  std::vector<std::string> paths;
  std::vector<Tensor> leaves;
  std::vector<std::string> frozen;
};

using TensorVisitor = absl::FunctionRef<void(const TreePath*, const Tensor&)>;
// Calls the visitor on each tensor of some tree.
using TensorWalk = absl::FunctionRef<void(TensorVisitor)>;

class StepPlan;

// What Sgd, Adam and AdamW can all do.
class Optimizer {
 public:
  // Updates the parameters. `gradients` is a tree like theirs, though
  // that of a float16 or bfloat16 parameter may be float32. This throws
  // and changes nothing if it is not, if a gradient or the `loss` holds a NaN
  // or an infinity, if a parameter or the state would overflow, or if memory
  // runs out.
  template <TensorTree Tree>
  void Step(const Tree& gradients, const Tensor& loss = {}) const {
    Update([&](TensorVisitor visit) { VisitTensors("", visit, gradients); },
           loss);
  }

  // Takes effect at the next step, traced or not. A group that has a rate of
  // its own keeps it.
  void SetLearningRate(double learning_rate) const;
  // The same for such a group, by its place in the options.
  void SetGroupLearningRate(int group, double learning_rate) const;

  // Assign(optimizer.state(), saved) resumes from an earlier state.
  const optim::State& state() const;

 protected:
  Optimizer(const ParameterList& parameters, const optim::SgdOptions& options);
  Optimizer(const ParameterList& parameters, const optim::AdamOptions& options,
            bool decouples_decay);

 private:
  void Update(TensorWalk gradients, const Tensor& loss) const;

  std::shared_ptr<const StepPlan> plan_;
};

}  // namespace internal

// Each takes a tree whose floating tensors are variables, unless frozen, and
// has the Step, SetLearningRate and state above:
//
//   const optim::Adam adam(model, {.learning_rate = 3e-4});
//   adam.Step(Grad(loss)(model, batch));
namespace optim {

// velocity = momentum velocity + gradient;  parameter -= rate velocity.
class Sgd : public internal::Optimizer {
 public:
  template <internal::TensorTree Tree>
  explicit Sgd(const Tree& parameters, const SgdOptions& options = {})
      : Optimizer(internal::ParameterList::Of(parameters), options) {}
};

// Adam with bias correction. Weight decay is added to the gradient.
class Adam : public internal::Optimizer {
 public:
  template <internal::TensorTree Tree>
  explicit Adam(const Tree& parameters, const AdamOptions& options = {})
      : Optimizer(internal::ParameterList::Of(parameters), options,
                  /*decouples_decay=*/false) {}
};

// Adam whose weight decay multiplies each parameter by 1 - rate weight_decay.
class AdamW : public internal::Optimizer {
 public:
  template <internal::TensorTree Tree>
  explicit AdamW(const Tree& parameters, const AdamOptions& options = {})
      : Optimizer(internal::ParameterList::Of(parameters), options,
                  /*decouples_decay=*/true) {}
};

}  // namespace optim
}  // namespace tapeflow

#endif  // TAPEFLOW_OPTIM_FIRST_ORDER_H_
