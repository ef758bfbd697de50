#ifndef TAPEFLOW_SRC_GRAPH_SUBGRAPH_H_
#define TAPEFLOW_SRC_GRAPH_SUBGRAPH_H_

#include <memory>
#include <utility>
#include <vector>

#include "src/graph/interpreter.h"

namespace tapeflow::internal {

// The body of an op such as Scan. It has no effects, and captures nothing but
// constants of rank 0 on the host.
class Subgraph : public Function {
 public:
  explicit Subgraph(Graph graph)
      : interpreter_(std::move(graph)),
        crosses_devices_(interpreter_.graph().CrossesDevices()),
        sums_components_(AnySumsComponents(interpreter_.graph())),
        depth_(DepthOf(interpreter_.graph())) {}

  bool crosses_devices() const override { return crosses_devices_; }
  bool sums_components() const override { return sums_components_; }

  const Graph& graph() const { return interpreter_.graph(); }
  size_t num_outputs() const { return graph().outputs.size(); }
  const TensorType& output_type(size_t i) const {
    return graph().values[graph().outputs[i]].type;
  }

  std::vector<Tensor> operator()(absl::Span<const Tensor> inputs) const {
    std::vector<Tensor> outputs(num_outputs());
    interpreter_.Run(Borrow(inputs), absl::MakeSpan(outputs));
    return outputs;
  }

 private:
  static bool AnySumsComponents(const Graph& graph);
  // 1 for a body that holds no other. Throws past kMaxBodyDepth.
  static int DepthOf(const Graph& graph);

  Interpreter interpreter_;
  bool crosses_devices_;
  bool sums_components_;
  int depth_;
};

inline const Subgraph& SubgraphOf(const Attribute& attribute) {
  return static_cast<const Subgraph&>(
      *std::get<std::shared_ptr<const Function>>(attribute));
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_SUBGRAPH_H_
