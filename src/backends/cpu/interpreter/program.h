#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_PROGRAM_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_PROGRAM_H_

#include <memory>
#include <vector>

#include "src/backends/cpu/interpreter/frame.h"
#include "src/compiler/memory/memory_plan.h"
#include "src/core/backend.h"
#include "src/core/fork.h"
#include "src/graph/graph.h"
#include "src/graph/graph_index.h"

namespace tapeflow::internal {

// Calls the CPU's kernels for a graph directly, in planned memory. A call
// borrows a frame, so a warm one allocates nothing but its results, from the
// pool.
class Program final : public Executable {
 public:
  // The step of a scan pins its small values, as MemoryPlan describes.
  Program(Graph optimized, const CompilerTarget& target, GraphUse use);

  const Graph& graph() const override { return graph_; }
  void Run(Inputs inputs, absl::Span<Tensor> outputs) const override;
  // The same, but it empties `spent`, which are some of the inputs, before the
  // first op. An op may then take over their memory.
  void RunAndSpend(Inputs inputs, absl::Span<Tensor> spent,
                   absl::Span<Tensor> outputs) const;

  // After an error a frame is not given back, but dropped with what it held.
  std::unique_ptr<Frame> Borrow() const;
  void GiveBack(std::unique_ptr<Frame> frame) const;

 private:
  const Graph graph_;
  const GraphIndex index_;
  const MemoryPlan plan_;
  mutable Mutex mutex_;
  // One for each call that has run at the same time as others.
  mutable std::vector<std::unique_ptr<Frame>> idle_frames_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_PROGRAM_H_
