// Where each intermediate value of a graph lives.

#ifndef TAPEFLOW_SRC_COMPILER_MEMORY_MEMORY_PLAN_H_
#define TAPEFLOW_SRC_COMPILER_MEMORY_MEMORY_PLAN_H_

#include <cstdint>
#include <vector>

#include "src/compiler/target.h"
#include "src/graph/graph_index.h"

namespace tapeflow::internal {

struct MemoryPlan {
  static constexpr int64_t kMaxPinnedElements = 256;

  // A plan that `pins` is for the body of a loop. Each small value, be it an
  // input, a constant or an output, then has a place of its own in the arena,
  // unless it could outlive the step.
  MemoryPlan(const GraphIndex& index, const CompilerTarget& target,
             bool pins = false);

  // A fused output that is assigned to a variable, and may be written over the
  // variable's old value if nothing else holds that.
  struct InPlace {
    NodeId node;
    ValueId variable;
    ValueId old_value;
    ValueId new_value;
  };

  bool pins;
  // For each value, its offset in one arena. It is -1 for a view, and for a
  // value that may outlive the call, which comes from the pool.
  std::vector<int64_t> offsets;
  int64_t arena_bytes = 0;
  std::vector<InPlace> in_place;  // In order of node.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_MEMORY_MEMORY_PLAN_H_
