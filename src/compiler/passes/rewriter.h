// A pass as a new trace of the graph. It is written in ordinary ops, so its
// shapes are checked, and the tracer folds whatever has become constant.

#ifndef TAPEFLOW_SRC_COMPILER_PASSES_REWRITER_H_
#define TAPEFLOW_SRC_COMPILER_PASSES_REWRITER_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "src/compiler/node_kinds.h"
#include "src/graph/graph_index.h"
#include "src/graph/replay.h"

namespace tapeflow::internal {

class Rewriter : public GraphIndex {
 public:
  using GraphIndex::GraphIndex;

  // Calls `visit` on each node in order, which sets the node's outputs. Gives
  // the new graph, without common subexpressions or dead code.
  Graph Run(absl::FunctionRef<void(const Node&)> visit);

  // What a value of the old graph has become.
  Tensor& operator[](ValueId value) { return tensors_[value]; }
  std::vector<Tensor> InputsOf(const Node& node) const {
    return ValuesAt(tensors_, node.inputs);
  }

  // Applies the node's op as it is, or through `apply`.
  void Copy(const Node& node, CallMaker apply = Apply) {
    ApplyNode(node, tensors_, apply);
  }

 private:
  std::vector<Tensor> tensors_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_PASSES_REWRITER_H_
