#include "src/compiler/compiler.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "src/backends/cpu/interpreter/program.h"
#include "src/compiler/known_ops.h"
#include "src/compiler/passes.h"
#include "src/core/float_mode.h"
#include "src/graph/interpreter.h"

namespace tapeflow::internal {
namespace {

bool Has(const Graph& graph, bool (*is_sought)(const Node&)) {
  return std::ranges::any_of(graph.nodes, is_sought);
}

bool IsControlFlow(const Node& node) {
  return node.op->control == Control::kLoop ||
         node.op->control == Control::kBranch;
}

Graph Optimize(Graph graph, const OptimizeOptions& options) {
  RemoveDeadCode(graph);
  if (Has(graph, IsControlFlow)) graph = SimplifyLoops(graph);
  graph = Simplify(Lower(graph));
  if (Has(graph, IsProduct)) graph = MergeProducts(graph);
  CompileBodies(graph, options);
  if (!options.fuse) return graph;
  if (Has(graph, SlidesWindow)) graph = KeepGradientsPooled(graph);
  return Fuse(BlockRows(std::move(graph), options), options);
}

// The passes take variables to be distinct. A call that passes one twice, or
// passes one that is also captured, runs the graph as it was traced.
class AliasGuard final : public Executable {
 public:
  AliasGuard(const Graph& traced, std::unique_ptr<const Executable> program)
      : traced_(traced), program_(std::move(program)) {}

  const Graph& graph() const override { return program_->graph(); }

  void Run(Inputs inputs, absl::Span<Tensor> outputs) const override {
    absl::InlinedVector<const AbstractTensorHandle*, 256> variables;
    for (const Tensor* input : inputs) {
      if (input->handle().assignable()) variables.push_back(&input->handle());
    }
    for (const Graph::Capture& capture : traced_.graph().captures) {
      if (capture.tensor.handle().assignable())
        variables.push_back(&capture.tensor.handle());
    }
    std::ranges::sort(variables);
    if (std::ranges::adjacent_find(variables) != variables.end())
      return traced_.Run(inputs, outputs);
    program_->Run(inputs, outputs);
  }

 private:
  Interpreter traced_;
  std::unique_ptr<const Executable> program_;
};

}  // namespace

std::unique_ptr<const Executable> Compile(const Graph& graph,
                                          const OptimizeOptions& options) {
  const DefaultFloatMode mode;
  auto program = std::make_unique<const Program>(Optimize(graph, options));
  const bool takes_variables = std::ranges::any_of(
      graph.inputs,
      [&](ValueId input) { return graph.values[input].is_variable; });
  if (takes_variables && Has(graph, IsWrite))
    return std::make_unique<AliasGuard>(graph, std::move(program));
  return program;
}

std::unique_ptr<const Program> CompileStep(const Graph& body,
                                           const OptimizeOptions& options) {
  return std::make_unique<const Program>(Optimize(body, options),
                                         /*pins=*/true);
}

}  // namespace tapeflow::internal
