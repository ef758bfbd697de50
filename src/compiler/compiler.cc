#include "src/compiler/compiler.h"

#include <algorithm>
#include <map>
#include <utility>

#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/compiler/schedule/region_ops.h"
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

bool IsTranspose(const Node& node) { return node.op == &kTranspose; }

// The passes that give a graph of ordinary ops.
Graph Rewrite(Graph graph, const OptimizeOptions& options,
              const CompilerTarget& target) {
  RemoveDeadCode(graph);
  if (Has(graph, IsControlFlow))
    graph = SimplifyLoops(SinkScatters(std::move(graph)));
  graph = WidenLate(Lower(graph));
  GatherEarly(graph);
  MergeScans(graph);
  if (Has(graph, SlidesWindow) && Has(graph, IsTranspose))
    graph = SinkTransposes(graph);
  if (options.fuse && Has(graph, SlidesWindow))
    graph = KeepGradientsPooled(Simplify(graph));
  if (options.fuse) graph = ExpandForLoops(graph, target);
  graph = KeepGradientsSparse(Simplify(graph));
  return Has(graph, IsProduct) ? MergeProducts(graph) : graph;
}

Graph Schedule(Graph graph, const OptimizeOptions& options, Backend& backend);

std::shared_ptr<const Function> CompileScanBody(const Graph& graph,
                                                const Node& scan,
                                                const OptimizeOptions& options,
                                                Backend& backend) {
  const auto parts = AttributesOf<ScanAttributes>(scan);
  Graph body = Rewrite(parts.body->graph(), options, backend.target());
  if (options.fuse && scan.op == &kScan &&
      std::ssize(body.nodes) >= options.min_cluster_size) {
    const int64_t length = graph.values[scan.inputs.back()].type.shape[0];
    if (auto whole = FuseScan(body, parts, length, backend.target()))
      return whole;
  }
  return std::make_shared<const CompiledBody>(backend.Load(
      Schedule(std::move(body), options, backend), GraphUse::kScanStep));
}

// Compiles the bodies of Cond, Scan, While and Checkpoint.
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
      if (IsScan(*node.op)) {
        *body = CompileScanBody(graph, node, options, backend);
        continue;
      }
      auto& program = compiled[*body];
      if (program == nullptr)
        program = std::make_shared<const CompiledBody>(
            Compile(SubgraphOf(attribute).graph(), options, backend));
      *body = program;
    }
  }
}

Graph Schedule(Graph graph, const OptimizeOptions& options, Backend& backend) {
  CompileBodies(graph, options, backend);
  if (!options.fuse) return graph;
  return Fuse(BlockRows(std::move(graph), options, backend), options,
              backend.target());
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
  return CompileFor(GraphUse::kFunction, graph, options, backend);
}

std::unique_ptr<const Executable> CompileFor(GraphUse use, const Graph& graph,
                                             const OptimizeOptions& options,
                                             Backend& backend) {
  // The passes fold constants, which no enclosing trace should see.
  const OutsideTransforms outside;
  const ScopedValue compiling(thread_state.is_compiling, true);
  const DefaultFloatMode mode;
  auto program = backend.Load(
      Schedule(Rewrite(graph, options, backend.target()), options, backend),
      use);
  const bool takes_variables = std::ranges::any_of(
      graph.inputs,
      [&](ValueId input) { return graph.values[input].is_variable; });
  if (takes_variables && Has(graph, IsWrite))
    return std::make_unique<AliasGuard>(InterpretOn(backend, graph),
                                        std::move(program));
  return program;
}

}  // namespace tapeflow::internal
