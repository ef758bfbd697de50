// Optimizers that follow the gradient. All their state is in variables, so Step
// can be traced, and a copy of an optimizer is the same optimizer.

#ifndef TAPEFLOW_OPTIM_FIRST_ORDER_H_
#define TAPEFLOW_OPTIM_FIRST_ORDER_H_

#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"

namespace tapeflow {
namespace internal {

// What the optimizers share: the parameters and the learning rate.
class Optimizer {
 public:
  // Takes effect at the next step, traced or not.
  void SetLearningRate(double learning_rate) const;

 protected:
  Optimizer(const char* name, std::vector<Tensor> parameters,
            double learning_rate);

  // Throws, before anything changes, unless each gradient fits its parameter.
  void CheckGradients(absl::Span<const Tensor> gradients) const;
  // A variable of zeros for each parameter.
  std::vector<Tensor> NewSlots() const;
  void CheckRange(const char* option, double value, double limit) const;

  const std::vector<Tensor>& parameters() const { return parameters_; }
  const Tensor& learning_rate() const { return learning_rate_; }

 private:
  const char* name_;
  std::vector<Tensor> parameters_;
  Tensor learning_rate_;
};

}  // namespace internal

namespace optim {

struct SgdOptions {
  double learning_rate = 0.01;
  double momentum = 0;
};

// velocity = momentum velocity + gradient;  parameter -= rate velocity.
class Sgd : public internal::Optimizer {
 public:
  // `parameters` is a tree of floating variables.
  template <internal::TensorTree Tree>
  explicit Sgd(const Tree& parameters, SgdOptions options = {})
      : Optimizer("Sgd", internal::Flatten(parameters), options.learning_rate) {
    Initialize(options);
  }

  // `gradients` is a tree like the parameters.
  template <internal::TensorTree Tree>
  void Step(const Tree& gradients) const {
    Update(internal::Flatten(gradients));
  }

 private:
  void Initialize(const SgdOptions& options);
  void Update(std::vector<Tensor> gradients) const;

  double momentum_ = 0;
  std::vector<Tensor> velocities_;
};

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  // Shrinks the parameters apart from the gradient, as in AdamW.
  double weight_decay = 0;
};

// Adam with bias correction, in one pass over each parameter.
class Adam : public internal::Optimizer {
 public:
  // `parameters` is a tree of floating variables.
  template <internal::TensorTree Tree>
  explicit Adam(const Tree& parameters, AdamOptions options = {})
      : Optimizer("Adam", internal::Flatten(parameters), options.learning_rate),
        options_(options) {
    Initialize();
  }

  // `gradients` is a tree like the parameters.
  template <internal::TensorTree Tree>
  void Step(const Tree& gradients) const {
    Update(internal::Flatten(gradients));
  }

 private:
  void Initialize();
  void Update(absl::Span<const Tensor> gradients) const;

  AdamOptions options_;
  std::vector<Tensor> first_moments_;
  std::vector<Tensor> second_moments_;
  Tensor steps_;
};

}  // namespace optim
}  // namespace tapeflow

#endif  // TAPEFLOW_OPTIM_FIRST_ORDER_H_
