// The values of a graph's nodes at one point, which tell a running trace which
// way to branch. Only those that a branch needs are computed.

#ifndef TAPEFLOW_SRC_SYMBOLIC_NODE_VALUES_H_
#define TAPEFLOW_SRC_SYMBOLIC_NODE_VALUES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "src/symbolic/scalar_graph.h"

namespace tapeflow::internal::symbolic {

class NodeValues {
 public:
  // Both must outlive this. The graph may grow.
  NodeValues(const ScalarGraph& graph, std::span<const double> inputs)
      : graph_(graph), inputs_(inputs) {}

  // The values in the first `lanes`, until the next call. There are none if
  // they rest on a Vmap that is too large to hold.
  std::span<const double> Find(Id id, int32_t lanes);

 private:
  // The first lanes of a node: all of them, or only one.
  struct Run {
    int32_t start = 0;
    int32_t lanes = 0;
  };
  struct Task {
    Id id;
    int32_t lanes;
  };

  bool AddTasksFor(Task task, std::vector<Task>& tasks) const;
  double Compute(Id id, int32_t lane) const;
  double At(Id id, int32_t lane) const {
    return values_[runs_[id].start + (graph_[id].varies() ? lane : 0)];
  }

  const ScalarGraph& graph_;
  std::span<const double> inputs_;
  std::vector<Run> runs_;  // For each node.
  std::vector<double> values_;
  int64_t num_in_lanes_ = 0;  // Of those, how many are in longer runs than 1.
};

}  // namespace tapeflow::internal::symbolic

#endif  // TAPEFLOW_SRC_SYMBOLIC_NODE_VALUES_H_
