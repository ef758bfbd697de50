// The last part of fusion: groups of nodes become nodes of kFused.

#ifndef TAPEFLOW_SRC_COMPILER_SCHEDULE_WRAP_REGIONS_H_
#define TAPEFLOW_SRC_COMPILER_SCHEDULE_WRAP_REGIONS_H_

#include <vector>

#include "absl/container/inlined_vector.h"
#include "src/compiler/schedule/fusion_plan.h"

namespace tapeflow::internal {

// The nodes that are not inlined, in groups that are in the order in which they
// run. A group is an opaque node, or the nodes of a region in the graph's
// order.
using NodeGroups = std::vector<absl::InlinedVector<NodeId, 2>>;

// Each region gets a copy of the inlined nodes that it reads. One that then has
// fewer than `min_nodes` is left as its nodes.
Graph WrapRegions(const GraphIndex& index, const FusionPlan& plan,
                  const NodeGroups& groups, int min_nodes,
                  const CompilerTarget& target);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_SCHEDULE_WRAP_REGIONS_H_
