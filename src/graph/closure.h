// Turns C++ functions into the bodies of an op. What they capture becomes an
// input of the op, so that every transform sees it. A variable that they
// assign, a generator too, becomes a value that goes in and comes out.

#ifndef TAPEFLOW_SRC_GRAPH_CLOSURE_H_
#define TAPEFLOW_SRC_GRAPH_CLOSURE_H_

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/graph/subgraph.h"

namespace tapeflow::internal {

class Closure {
 public:
  using Body = absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)>;

  // Traces each function on arguments of the types of `arguments`.
  Closure(absl::Span<const Body> functions,
          absl::Span<const TensorType> arguments);

  // (captures..., states..., arguments...) to (states..., results...).
  const std::shared_ptr<const Subgraph>& body(size_t i) const {
    return bodies_[i];
  }
  // Whether function i assigns or draws.
  bool has_effects(size_t i) const { return has_effects_[i]; }
  size_t num_captures() const { return captures_.size(); }
  size_t num_states() const { return states_.size(); }

  // Applies `op` to (before..., captures..., states..., after...), stores the
  // states that its outputs begin with, and gives the other outputs.
  std::vector<Tensor> Call(const OpDef& op, absl::Span<const Tensor> before,
                           absl::Span<const Tensor> after,
                           Attributes attributes, size_t num_outputs) const;

 private:
  struct State {
    Tensor variable;
    bool draws = false;
  };

  void FindStates(const Graph& graph);
  Graph WithoutEffects(Graph graph,
                       absl::Span<const TensorType> arguments) const;
  void LiftCaptures(std::vector<Graph>& graphs);

  std::vector<State> states_;
  std::vector<Tensor> captures_;
  std::vector<bool> has_effects_;
  std::vector<std::shared_ptr<const Subgraph>> bodies_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_CLOSURE_H_
