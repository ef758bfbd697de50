// The function of a CustomGradient is called again for each gradient, on the
// tensors of the transform that asks. By then a value that it captures may have
// changed, which must not pass unseen. So something of the first call is kept.
//
// Under one eager tape that is the pullback itself, and the result is compared.
// Under more transforms the first pullback is of no use, since it holds the
// wrong handles. The rule is then traced at both times, and the graphs
// compared.

#ifndef TAPEFLOW_SRC_TRANSFORMS_RECALLED_FUNCTION_H_
#define TAPEFLOW_SRC_TRANSFORMS_RECALLED_FUNCTION_H_

#include <atomic>
#include <functional>
#include <optional>
#include <vector>

#include "src/graph/graph.h"
#include "src/transforms/custom_gradient.h"

namespace tapeflow::internal {

class RecalledFunction {
 public:
  // `first` is what the function gave for `values`, whose dy has only types.
  RecalledFunction(std::function<Linearization(Leaves)> linearize,
                   Linearization first, const CustomRule::Values& values);

  // A gradient for each x. Several threads may call it at once.
  std::vector<Tensor> Pull(const CustomRule::Values& values) const;

 private:
  std::vector<Tensor> CallAndPull(const CustomRule::Values& values) const;
  std::vector<Tensor> PullWithFirst(const CustomRule::Values& values) const;
  void CheckResult(const CustomRule::Values& values) const;
  std::vector<Tensor> PullAsTraced(const CustomRule::Values& values) const;
  // Its outputs are the gradients for which it sets `has_gradient`, if given.
  Graph TraceRule(const CustomRule::Values& like,
                  std::vector<bool>* has_gradient = nullptr) const;
  void KeepGraph(const CustomRule::Values& values);

  std::function<Linearization(Leaves)> linearize_;
  std::optional<Graph> graph_;
  bool knew_devices_ = DevicesInUse();
  // The arguments of the first call, if that ran on plain tensors alone.
  std::optional<std::vector<Tensor>> first_x_;
  FlatPullback first_pullback_;
  bool was_traced_ = false;
  bool is_mutable_ = false;
  mutable std::atomic<bool> has_pulled_ = false;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_RECALLED_FUNCTION_H_
