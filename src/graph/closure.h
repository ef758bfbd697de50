// Turns C++ functions into the bodies of an op. What they capture becomes an
// input of the op, so that every transform sees it. A variable that they
// assign, a generator too, goes in by reference, and their effects stay in the
// bodies, where each happens when it would in eager code.

#ifndef TAPEFLOW_SRC_GRAPH_CLOSURE_H_
#define TAPEFLOW_SRC_GRAPH_CLOSURE_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/graph/subgraph.h"

namespace tapeflow::internal {

class Closure {
 public:
  using Body = absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)>;

  // Traces each function on arguments of the types of `arguments`. If the first
  // is a loop's condition, it reads a bool variable anew each time, since that
  // is how another thread stops the loop.
  Closure(absl::Span<const Body> functions,
          absl::Span<const TensorType> arguments,
          bool first_is_condition = false);

  // Function i as a graph from (captures..., arguments...) to its results.
  const std::shared_ptr<const Subgraph>& body(size_t i) const {
    return bodies_[i];
  }
  // Whether function i assigns or draws.
  bool has_effects(size_t i) const {
    return bodies_[i]->assigns() || bodies_[i]->draws();
  }
  size_t num_captures() const { return captures_.size(); }

  // Applies `op` to (before..., captures..., after...), or its form with
  // effects if a capture is a variable.
  std::vector<Tensor> Call(const OpDef& op, absl::Span<const Tensor> before,
                           absl::Span<const Tensor> after,
                           Attributes attributes, size_t num_outputs) const;

 private:
  void LiftCaptures(std::vector<Graph>& graphs);

  std::vector<Tensor> captures_;
  std::vector<std::shared_ptr<const Subgraph>> bodies_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_CLOSURE_H_
