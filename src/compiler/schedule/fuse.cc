// Each node that is not inlined gets a stage, and the graph runs stage by
// stage. The placed nodes of one stage that have the same loops are a region. A
// value crosses to a later stage unless it is read where it is made, so regions
// form no cycle.

#include <algorithm>
#include <compare>
#include <cstdint>
#include <limits>
#include <memory>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "src/compiler/loops/build_nest.h"
#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/compiler/schedule/fusion_plan.h"
#include "src/compiler/schedule/make_kernel.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/compiler/schedule/wrap_regions.h"
#include "src/core/hash_map.h"
#include "src/graph/graph_index.h"
#include "tapeflow/ops/indexing.h"

namespace tapeflow::internal {
namespace {

class Fuser {
 public:
  Fuser(const GraphIndex& index, const FusionPlan& plan,
        const CompilerTarget& target)
      : index_(index),
        plan_(plan),
        nodes_(index.graph().nodes),
        stages_(nodes_.size()),
        groups_(nodes_.size()) {
    AssignStages();
    SinkPlaced();
    FormGroups();
    AdoptProducts(target);
  }

  // The regions and the opaque nodes, in the order in which they run.
  NodeGroups Groups() const {
    std::vector<NodeId> order;
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
      if (plan_.role(id) != Role::kInlined) order.push_back(id);
    }
    // A group is named by its first placed node, or by its only node.
    std::ranges::sort(order, {}, [&](NodeId id) {
      return std::tuple(stages_[groups_[id]], groups_[id], id);
    });
    NodeGroups groups;
    for (const NodeId id : order) {
      if (groups.empty() || groups_[groups.back()[0]] != groups_[id])
        groups.emplace_back();
      groups.back().push_back(id);
    }
    return groups;
  }

 private:
  using Role = FusionPlan::Role;
  using Edge = FusionPlan::Edge;

  // The graph runs in rounds, and each round has two stages: first its regions,
  // and then the nodes that are in none.
  struct Stage {
    enum class Phase : uint8_t { kRegions, kOtherNodes };

    // The first stage from this one on in which an opaque node may run.
    Stage ForOtherNodes() const { return {round, Phase::kOtherNodes}; }
    // The first stage after this one in which a region may run.
    Stage NextRegions() const { return {round + 1, Phase::kRegions}; }

    auto operator<=>(const Stage&) const = default;

    // By default, the stage before the first region.
    int round = -1;
    Phase phase = Phase::kOtherNodes;
  };

  const Shape& SpaceOf(NodeId id) const {
    return loops::SpaceOf(index_.graph(), nodes_[id]);
  }
  bool IsInRegion(NodeId id) const { return plan_.role(id) >= Role::kPlaced; }

  // A branch that gives only masks is small and seldom taken, as in the search
  // for singular points, and must not part the maps before it from those after.
  bool GivesOnlyMasks(const Node& node) const {
    return node.op->control == Control::kBranch &&
           std::ranges::all_of(node.outputs, [&](ValueId output) {
             return index_.type(output).dtype == DType::kBool;
           });
  }

  // Gives each node its earliest stage, and an inlined one the last stage of
  // what it reads. But heavy ops keep their order and nothing that costs memory
  // passes one, so the program keeps the lifetimes and the locality that it
  // had.
  void AssignStages() {
    Stage last_heavy;
    Stage last_barrier;  // The last heavy op that no region may pass.
    Stage last_effect;
    Stage last_region;
    // The first stage in which a region may read each node's output in line.
    std::vector<Stage> in_line(nodes_.size());
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
      const Node& node = nodes_[id];
      const Role role = plan_.role(id);
      Stage made;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const NodeId source = index_.producer_id(node.inputs[i]);
        if (source == kNoNode) continue;
        made = std::max(made, stages_[source]);
        if (role == Role::kOpaque) continue;
        in_line[id] =
            std::max(in_line[id], plan_.edge(id, i) == Edge::kAligned
                                      ? in_line[source]
                                      : stages_[source].NextRegions());
      }
      Stage& stage = stages_[id];
      if (role == Role::kInlined) {
        stage = made;
        continue;
      }
      if (role != Role::kOpaque) {
        // A total takes little memory, so it need not wait for a heavy op.
        stage = std::max(in_line[id], role == Role::kTotal
                                          ? Stage().NextRegions()
                                          : last_barrier.NextRegions());
        in_line[id] = role == Role::kPlaced ? stage : stage.NextRegions();
        last_region = std::max(last_region, stage);
        continue;
      }
      // A scatter writes in place only if its table has no readers left.
      if (node.op == &kAddAt || node.op == &kSetAt)
        made = std::max(made, last_region);
      // An op that fails must find the assignments before it done.
      stage = IsView(node)
                  ? made.ForOtherNodes()
                  : std::max({made.ForOtherNodes(), last_heavy, last_effect});
      in_line[id] = stage.NextRegions();
      if (IsEffect(node)) last_effect = stage;
      if (IsEffect(node) || IsView(node)) continue;
      last_heavy = stage;
      if (!GivesOnlyMasks(node)) last_barrier = stage;
    }
  }

  // The node that makes the memory which `value` is a view of.
  NodeId OwnerOf(ValueId value) const {
    NodeId id = index_.producer_id(value);
    while (id != kNoNode && plan_.role(id) == Role::kInlined &&
           IsView(nodes_[id]))
      id = index_.producer_id(nodes_[id].inputs[0]);
    return id;
  }

  // Moves a node into the first region that reads it, unless more arrays would
  // then have to be kept for that region than the one that this saves.
  void SinkPlaced() {
    constexpr Stage kNever = {std::numeric_limits<int>::max()};
    std::vector<Stage> last_read(nodes_.size());
    for (auto id = static_cast<NodeId>(nodes_.size()); id-- > 0;) {
      for (const ValueId input : nodes_[id].inputs) {
        const NodeId source = index_.producer_id(input);
        if (source == kNoNode) continue;
        last_read[source] = std::max(
            last_read[source],
            plan_.role(id) == Role::kInlined ? last_read[id] : stages_[id]);
      }
    }
    // The first stage that reads each node, or Stage() if it cannot move.
    std::vector<Stage> first_read(nodes_.size(), kNever);
    for (auto id = static_cast<NodeId>(nodes_.size()); id-- > 0;) {
      const Node& node = nodes_[id];
      if (plan_.role(id) == Role::kOpaque) continue;
      const Stage target = plan_.is_stored(id) ? Stage() : first_read[id];
      const auto is_kept_longer = [&](ValueId input) {
        const NodeId owner = OwnerOf(input);
        return owner != kNoNode && plan_.role(owner) != Role::kInlined &&
               !IsEffect(nodes_[owner]) && last_read[owner] < target &&
               index_.shape(input).num_elements() >=
                   index_.shape(node.outputs[0]).num_elements();
      };
      const bool sinks =
          plan_.role(id) == Role::kPlaced && target > stages_[id] &&
          target != kNever && !node.op->reduction &&
          std::ranges::count_if(node.inputs, is_kept_longer) <= 1;
      if (sinks) stages_[id] = target;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const NodeId source = index_.producer_id(node.inputs[i]);
        if (source == kNoNode) continue;
        first_read[source] = std::min(
            first_read[source], plan_.edge(id, i) != Edge::kAligned ? Stage()
                                : IsInRegion(id) ? stages_[id]
                                                 : target);
        const NodeId owner = sinks ? OwnerOf(node.inputs[i]) : kNoNode;
        if (owner != kNoNode)
          last_read[owner] = std::max(last_read[owner], target);
      }
    }
  }

  // Nodes that are connected in line and all have one shape need no unrolling,
  // so they are kept apart from other shapes that have the same loops.
  void FormGroups() {
    std::vector<NodeId> parents(nodes_.size());
    std::iota(parents.begin(), parents.end(), 0);
    const auto root_of = [&](NodeId id) {
      while (parents[id] != id) id = parents[id] = parents[parents[id]];
      return id;
    };
    std::vector<bool> has_two_shapes(nodes_.size());
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
      if (plan_.role(id) == Role::kOpaque) continue;
      for (size_t i = 0; i < nodes_[id].inputs.size(); ++i) {
        const NodeId source = index_.producer_id(nodes_[id].inputs[i]);
        if (source == kNoNode || plan_.edge(id, i) != Edge::kAligned ||
            plan_.role(source) == Role::kOpaque ||
            plan_.role(source) == Role::kTotal)
          continue;
        const NodeId ours = root_of(id);
        const NodeId theirs = root_of(source);
        has_two_shapes[theirs] =
            has_two_shapes[theirs] || has_two_shapes[ours] ||
            (SpaceOf(id) != SpaceOf(source) &&
             !loops::KeepsAxes(SpaceOf(id), SpaceOf(source)));
        parents[ours] = theirs;
      }
    }
    using Key = std::tuple<int, FusionPlan::Family, bool, Dims>;
    FlatMap<Key, NodeId> regions;
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
      groups_[id] = id;
      if (!IsInRegion(id)) continue;
      const bool unrolls = has_two_shapes[root_of(id)] ||
                           plan_.unrolling().Copies(SpaceOf(id)) == 1;
      const loops::Unrolling unrolling =
          unrolls ? plan_.unrolling() : loops::Unrolling();
      groups_[id] =
          regions.FindOrAdd({stages_[id].round, plan_.family(id), unrolls,
                             unrolling.LongSizes(SpaceOf(id))},
                            [&] { return id; });
    }
  }

  bool GainsByEpilogue(NodeId id, const CompilerTarget& target) const {
    // A smaller output is still in the cache when a separate region reads it.
    constexpr int64_t kMinImageBytes = 256 << 10;
    const TensorType& type = index_.type(nodes_[id].outputs[0]);
    if (IsConvolution(nodes_[id]))
      return target.loops != CompilerTarget::Loops::kAsWritten &&
             BytesOf(type) >= kMinImageBytes;
    return FusedProductRows(type, index_.type(nodes_[id].inputs[1])) != 0 &&
           plan_.unrolling().LongSizes(SpaceOf(id)).size() == 2;
  }

  // A region that is the only reader of a product or a convolution becomes its
  // epilogue.
  void AdoptProducts(const CompilerTarget& target) {
    std::vector<bool> has_product(nodes_.size());
    for (auto id = static_cast<NodeId>(nodes_.size()); id-- > 0;) {
      if (!MayHeadRegion(nodes_[id])) continue;
      const ValueId product = nodes_[id].outputs[0];
      const auto users = index_.users(product);
      if (users.empty() || index_.is_output(product) ||
          !GainsByEpilogue(id, target))
        continue;
      const NodeId region = groups_[users[0]];
      if (has_product[region] || !std::ranges::all_of(users, [&](NodeId user) {
            return IsInRegion(user) && groups_[user] == region &&
                   SpaceOf(user) == SpaceOf(id) && !IsView(nodes_[user]);
          }))
        continue;
      has_product[region] = true;
      groups_[id] = region;
    }
  }

  const GraphIndex& index_;
  const FusionPlan& plan_;
  const std::vector<Node>& nodes_;
  std::vector<Stage> stages_;
  std::vector<NodeId> groups_;
};

}  // namespace

Graph Fuse(const Graph& graph, const OptimizeOptions& options,
           const CompilerTarget& target) {
  const GraphIndex index(graph);
  const FusionPlan plan(index, target, /*copies_views=*/false);
  return WrapRegions(index, plan, Fuser(index, plan, target).Groups(),
                     options.min_cluster_size, target);
}

std::shared_ptr<const FusedRegion> FuseScan(const Graph& body,
                                            const ScanAttributes& scan,
                                            int64_t length,
                                            const CompilerTarget& target) {
  // Each value of the kernel has memory of its own, which no other reuses.
  constexpr int64_t kMaxBytes = 8 << 20;
  const auto is_empty = [](const Graph::Value& value) {
    return value.type.shape.num_elements() == 0;
  };
  const auto is_number = [](const Graph::Capture& capture) {
    return capture.tensor.size() == 1;
  };
  if (length == 0 || std::ranges::any_of(body.values, is_empty) ||
      !std::ranges::all_of(body.captures, is_number))
    return nullptr;
  const GraphIndex index(body);
  const FusionPlan plan(index, target, /*copies_views=*/true);
  for (NodeId id = 0; id < std::ssize(body.nodes); ++id) {
    if (plan.role(id) == FusionPlan::Role::kOpaque) return nullptr;
  }
  Graph fused =
      WrapRegions(index, plan, Fuser(index, plan, target).Groups(), 1, target);
  auto kernel = std::make_shared<const loops::Kernel>(
      MakeScanKernel(fused, scan, length, target));
  int64_t bytes = 0;
  for (const loops::Buffer& buffer : kernel->buffers) {
    if (buffer.kind == loops::Buffer::Kind::kScratch) bytes += buffer.bytes();
    if (bytes > kMaxBytes) return nullptr;
  }
  return std::make_shared<const FusedRegion>(std::move(fused),
                                             std::move(kernel));
}

}  // namespace tapeflow::internal
