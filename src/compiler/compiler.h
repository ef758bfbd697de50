#ifndef TAPEFLOW_SRC_COMPILER_COMPILER_H_
#define TAPEFLOW_SRC_COMPILER_COMPILER_H_

#include <memory>
#include <utility>

#include "src/core/backend.h"
#include "src/graph/graph.h"
#include "src/graph/subgraph.h"
#include "tapeflow/graph/traced_graph.h"

namespace tapeflow::internal {

// Optimises `graph`, which has no hidden inputs, and has `backend` load it. The
// result does not go through Apply. So run it only on that back end's buffers,
// and only while no ambient level is open and CheckNumerics is off.
std::unique_ptr<const Executable> Compile(const Graph& graph,
                                          const OptimizeOptions& options,
                                          Backend& backend);
// The same for a graph that will be used otherwise than as a function.
std::unique_ptr<const Executable> CompileFor(GraphUse use, const Graph& graph,
                                             const OptimizeOptions& options,
                                             Backend& backend);

// The body of an op, beside the program that runs it.
class CompiledBody final : public Subgraph {
 public:
  explicit CompiledBody(std::unique_ptr<const Executable> program)
      : Subgraph(program->graph()), program_(std::move(program)) {}

  void Run(Inputs inputs, absl::Span<Tensor> outputs) const {
    program_->Run(inputs, outputs);
  }
  const Executable& program() const { return *program_; }

 private:
  std::unique_ptr<const Executable> program_;
};

// In an optimised graph, every body of a control-flow op is one, except that a
// Scan's may be a FusedRegion.
inline const CompiledBody& AsCompiled(const Subgraph& body) {
  return static_cast<const CompiledBody&>(body);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_COMPILER_H_
