#include "src/compiler/passes/rewriter.h"

#include <utility>

#include "src/compiler/passes.h"

namespace tapeflow::internal {

Graph Rewriter::Run(absl::FunctionRef<void(const Node&)> visit) {
  const auto rewrite = [&](absl::Span<const Tensor> arguments) {
    tensors_ = InitialValues(graph(), arguments);
    for (const Node& node : graph().nodes) visit(node);
    return ValuesAt(std::exchange(tensors_, {}), graph().outputs);
  };
  // An op that fails must do so in its turn, after the assignments before it.
  Graph result = TraceLike(graph(), rewrite, Folding::kHarmless);
  result.used_tensors.clear();
  MergeCommonSubexpressions(result);
  RemoveDeadCode(result);
  return result;
}

}  // namespace tapeflow::internal
