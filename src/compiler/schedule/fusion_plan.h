// The first part of fusion: which values each reader computes for itself, and
// which are computed once, in one region.

#ifndef TAPEFLOW_SRC_COMPILER_SCHEDULE_FUSION_PLAN_H_
#define TAPEFLOW_SRC_COMPILER_SCHEDULE_FUSION_PLAN_H_

#include <cstdint>
#include <vector>

#include "src/compiler/loops/unrolling.h"
#include "src/compiler/target.h"
#include "src/graph/graph_index.h"

namespace tapeflow::internal {

class FusionPlan {
 public:
  enum class Role : uint8_t {
    kOpaque,   // It runs by itself.
    kInlined,  // Each region that reads it computes the elements that it needs.
    kPlaced,   // One region computes it.
    kTotal,    // The same, but it is whole only when that region has ended.
  };

  // How the points of a node's loops read one of its inputs.
  enum class Edge : uint8_t {
    kAligned,     // Each reads only what the same point of the producer makes.
    kShifted,     // Each reads other points, and no two read the same.
    kTransposed,  // The same, but in another order.
    kRepeated,    // Many read the same, so computing it there would be waste.
    kStored,      // It must lie in memory.
  };

  // The dtypes that one region may have. Bools go with any.
  enum class Family : uint8_t { kFloat32, kFloat64, kMixed };

  // A view that must be stored is left to its own op, unless `copies_views`.
  FusionPlan(const GraphIndex& index, const CompilerTarget& target,
             bool copies_views);

  loops::Unrolling unrolling() const { return unrolling_; }
  Role role(NodeId id) const { return roles_[id]; }
  Family family(NodeId id) const { return families_[id]; }
  // Whether something that cannot compute the node's output reads it.
  bool is_stored(NodeId id) const { return readers_[id].need_memory; }
  // For a node that is not opaque.
  Edge edge(NodeId id, size_t input) const {
    return edges_[first_edges_[id] + input];
  }

 private:
  // What is known of all the readers of a value, through those that are
  // inlined.
  struct Readers {
    bool need_memory = false;
    Edge worst = Edge::kAligned;
    int64_t copies = 0;  // How many times they would compute it, at most.
    int joins = 0;       // How many inlined joins may lie above it.
  };
  // What computing a value again would take, for each element.
  struct Recomputation {
    int64_t cost = 0;
    bool reads_little = false;  // All that it reads is far smaller than it is.
  };

  bool IsFusable(const Graph::Node& node) const;
  Family FamilyOf(NodeId id, Family usual) const;
  Edge EdgeOf(NodeId id, ValueId input) const;
  Recomputation RecomputationOf(NodeId id) const;
  Role RoleOf(NodeId id, bool copies_views) const;
  void NoteReader(NodeId id);

  const GraphIndex& index_;
  const std::vector<Graph::Node>& nodes_;
  const loops::Unrolling unrolling_;
  std::vector<Edge> edges_;
  // For each node.
  std::vector<size_t> first_edges_;
  std::vector<Role> roles_;
  std::vector<Family> families_;
  std::vector<Recomputation> recomputations_;
  std::vector<Readers> readers_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_SCHEDULE_FUSION_PLAN_H_
