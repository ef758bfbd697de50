#include "src/compiler/compiler.h"

#include <algorithm>
#include <map>
#include <utility>

#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/core/float_mode.h"
#include "src/core/placement.h"
#include "src/graph/interpreter.h"
#include "src/ops/control/loop_ops.h"

namespace tapeflow::internal {
namespace {

bool Has(const Graph& graph, bool (*is_sought)(const Node&)) {
  return std::ranges::any_of(graph.nodes, is_sought);
}

bool IsControlFlow(const Node& node) {
  return node.op->control == Control::kLoop ||
         node.op->control == Control::kBranch;
}

Graph Optimize(Graph graph, const OptimizeOptions& options, Backend& backend);

// Replaces the bodies of Cond, Scan, While and Checkpoint by CompiledBodies.
void CompileBodies(Graph& graph, const OptimizeOptions& options,
                   Backend& backend) {
  // The checkpoints of a loop share one body.
  std::map<std::shared_ptr<const Function>, std::shared_ptr<const Function>>
      compiled;
  for (Node& node : graph.nodes) {
    if (!HoldsBody(*node.op)) continue;
    for (Attribute& attribute : node.attributes) {
      auto* body = std::get_if<std::shared_ptr<const Function>>(&attribute);
      if (body == nullptr) continue;
      const Graph& source = SubgraphOf(attribute).graph();
      if (IsScan(*node.op)) {
        *body = std::make_shared<const CompiledBody>(backend.Load(
            Optimize(source, options, backend), GraphUse::kScanStep));
        continue;
      }
      auto& program = compiled[*body];
      if (program == nullptr)
        program = std::make_shared<const CompiledBody>(
            Compile(source, options, backend));
      *body = program;
    }
  }
}

Graph Optimize(Graph graph, const OptimizeOptions& options, Backend& backend) {
  RemoveDeadCode(graph);
  if (Has(graph, IsControlFlow)) graph = SimplifyLoops(graph);
  graph = Simplify(Lower(graph, backend.target()));
  graph = KeepGradientsSparse(std::move(graph));
  if (Has(graph, IsProduct)) graph = MergeProducts(graph);
  CompileBodies(graph, options, backend);
  if (!options.fuse) return graph;
  if (Has(graph, SlidesWindow)) graph = KeepGradientsPooled(graph);
  return Fuse(BlockRows(std::move(graph), options, backend), options);
}

// The passes take variables to be distinct. A call that passes one twice, or
// passes one that is also captured, runs the graph as it was traced.
class AliasGuard final : public Executable {
 public:
  AliasGuard(std::unique_ptr<const Executable> traced,
             std::unique_ptr<const Executable> program)
      : traced_(std::move(traced)), program_(std::move(program)) {}

  const Graph& graph() const override { return program_->graph(); }

  void Run(Inputs inputs, absl::Span<Tensor> outputs) const override {
    absl::InlinedVector<const AbstractTensorHandle*, 256> variables;
    for (const Tensor* input : inputs) {
      if (input->handle().assignable()) variables.push_back(&input->handle());
    }
    for (const Graph::Capture& capture : traced_->graph().captures) {
      if (capture.tensor.handle().assignable())
        variables.push_back(&capture.tensor.handle());
    }
    std::ranges::sort(variables);
    if (std::ranges::adjacent_find(variables) != variables.end())
      return traced_->Run(inputs, outputs);
    program_->Run(inputs, outputs);
  }

 private:
  std::unique_ptr<const Executable> traced_;
  std::unique_ptr<const Executable> program_;
};

}  // namespace

std::unique_ptr<const Executable> Compile(const Graph& graph,
                                          const OptimizeOptions& options,
                                          Backend& backend) {
  // The passes fold constants, which no enclosing trace should see.
  const OutsideTransforms outside;
  const DefaultFloatMode mode;
  auto program =
      backend.Load(Optimize(graph, options, backend), GraphUse::kFunction);
  const bool takes_variables = std::ranges::any_of(
      graph.inputs,
      [&](ValueId input) { return graph.values[input].is_variable; });
  if (takes_variables && Has(graph, IsWrite))
    return std::make_unique<AliasGuard>(InterpretOn(backend, graph),
                                        std::move(program));
  return program;
}

}  // namespace tapeflow::internal
