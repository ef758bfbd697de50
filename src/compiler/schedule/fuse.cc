// Each node gets a stage, and the graph runs stage by stage. The maps (the
// elementwise ops) of one stage and one shape are a region. A value crosses to
// a later stage unless both its ends are in one region, so regions form no
// cycle.

#include <algorithm>
#include <compare>
#include <cstdint>
#include <memory>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/hash_map.h"
#include "src/graph/graph_index.h"
#include "src/ops/checks.h"

namespace tapeflow::internal {
namespace {

// The graph runs in rounds, and each round has two stages: first its regions,
// and then the nodes that are in none.
struct Stage {
  enum class Phase : uint8_t { kRegions, kOtherNodes };

  // The first stage from this one on in which a node outside a region may run.
  Stage ForOtherNodes() const { return {round, Phase::kOtherNodes}; }
  // The first stage after this one in which a region may run.
  Stage NextRegions() const { return {round + 1, Phase::kRegions}; }

  auto operator<=>(const Stage&) const = default;

  // By default, the stage before the first region.
  int round = -1;
  Phase phase = Phase::kOtherNodes;
};

class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : index_(graph),
        nodes_(graph.nodes),
        stages_(nodes_.size()),
        roles_(nodes_.size()),
        groups_(nodes_.size()) {
    AssignStages();
    SinkMaps();
    FormGroups();
    AdoptProducts();
  }

  std::vector<Node> FusedNodes(int min_cluster_size) const {
    // A group is named by its first map, or by its only node.
    std::vector<NodeId> order(nodes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](NodeId id) {
      return std::tuple(stages_[groups_[id]], groups_[id],
                        !IsProduct(nodes_[id]), id);
    });
    std::vector<Node> result;
    for (auto first = order.begin(); first != order.end();) {
      const auto end = std::find_if(first, order.end(), [&](NodeId id) {
        return groups_[id] != groups_[*first];
      });
      const bool shifts = std::any_of(
          first, end, [&](NodeId id) { return nodes_[id].op == &kShiftByOne; });
      if (roles_[groups_[*first]] == Role::kMap &&
          (shifts || end - first >= min_cluster_size)) {
        GraphIndex::Part part =
            index_.Extract(absl::MakeConstSpan(&*first, end - first));
        const auto region =
            std::make_shared<const FusedRegion>(std::move(part.graph));
        result.push_back({&kFused,
                          {part.inputs.begin(), part.inputs.end()},
                          NodeAttributes(FusedAttributes{region.get()}),
                          {part.outputs.begin(), part.outputs.end()}});
      } else {
        for (auto id = first; id != end; ++id) result.push_back(nodes_[*id]);
      }
      first = end;
    }
    return result;
  }

 private:
  enum class Role : uint8_t {
    kMap,
    kReduction,  // It reduces a map, and runs in that map's region.
    kLight,      // A view or an effect.
    kHeavy,
  };

  const Shape& ShapeOf(NodeId id) const {
    return index_.shape(nodes_[id].outputs[0]);
  }
  NodeId SourceOf(NodeId id) const {
    return index_.producer_id(nodes_[id].inputs[0]);
  }
  bool CanShareRegion(NodeId a, NodeId b) const {
    return roles_[a] == Role::kMap && roles_[b] == Role::kMap &&
           ShapeOf(a) == ShapeOf(b);
  }

  Role RoleOf(NodeId id) const {
    const Node& node = nodes_[id];
    if (IsMap(node) && ShapeOf(id).num_elements() > 0) return Role::kMap;
    if (IsView(node) || IsEffect(node)) return Role::kLight;
    const bool follows_map = node.inputs.size() == 1 &&
                             SourceOf(id) != kNoNode &&
                             roles_[SourceOf(id)] == Role::kMap;
    // A region cannot widen the narrow integers that it sums.
    return follows_map && FusedAxesOf(node, index_.shape(node.inputs[0])) &&
                   index_.type(node.inputs[0]).dtype ==
                       index_.type(node.outputs[0]).dtype
               ? Role::kReduction
               : Role::kHeavy;
  }

  // A branch that gives only masks is small and seldom taken, as in the search
  // for singular points, and must not part the maps before it from those after.
  bool GivesOnlyMasks(const Node& node) const {
    return node.op->control == Control::kBranch &&
           std::ranges::all_of(node.outputs, [&](ValueId output) {
             return index_.type(output).dtype == DType::kBool;
           });
  }

  // Gives each node its earliest stage. But heavy ops keep their order and
  // nothing that costs memory passes one, so the program keeps the lifetimes
  // and the locality that it had.
  void AssignStages() {
    Stage last_heavy;
    Stage last_barrier;  // The last heavy op that no map may pass.
    Stage last_effect;
    HashMap<std::pair<int, int64_t>, TileOrder> orders;
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
      const Node& node = nodes_[id];
      const Role role = roles_[id] = RoleOf(id);
      Stage& stage = stages_[id];
      if (role == Role::kReduction) {
        stage = stages_[SourceOf(id)];
        continue;
      }
      stage = role == Role::kMap ? last_barrier.NextRegions()
              : IsView(node)     ? Stage()
                                 : last_heavy;
      // An op that fails must find the assignments before it done.
      if (IsEffect(node) || role == Role::kHeavy)
        stage = std::max(stage, last_effect);
      for (const ValueId input : node.inputs) {
        const NodeId source = index_.producer_id(input);
        if (source == kNoNode) continue;
        const Stage after = role != Role::kMap ? stages_[source].ForOtherNodes()
                            : CanShareRegion(source, id)
                                ? stages_[source]
                                : stages_[source].NextRegions();
        stage = std::max(stage, after);
      }
      // The shifts of a region all go one way.
      if (const TileOrder order = OrderOf(node); order != TileOrder::kAny) {
        while (orders.try_emplace({stage.round, ShapeOf(id)[0]}, order)
                   .first->second != order)
          stage = stage.NextRegions();
      }
      if (IsEffect(node)) last_effect = stage;
      if (role != Role::kHeavy) continue;
      last_heavy = stage;
      if (!GivesOnlyMasks(node)) last_barrier = stage;
    }
  }

  // Moves a map into the first region that reads it, unless more arrays would
  // then have to be kept for that region than the one that this saves.
  void SinkMaps() {
    std::vector<Stage> last_read(index_.graph().values.size());
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
      for (const ValueId input : nodes_[id].inputs)
        last_read[input] = std::max(last_read[input], stages_[id]);
    }
    for (auto id = static_cast<NodeId>(nodes_.size()); id-- > 0;) {
      if (roles_[id] != Role::kMap || nodes_[id].op == &kShiftByOne) continue;
      const auto users = index_.users(nodes_[id].outputs[0]);
      if (users.empty() || !std::ranges::all_of(users, [&](NodeId user) {
            return CanShareRegion(id, user);
          }))
        continue;
      Stage target = stages_[users.front()];
      for (const NodeId user : users) target = std::min(target, stages_[user]);
      const auto is_kept_longer = [&](ValueId input) {
        const NodeId source = index_.producer_id(input);
        return source != kNoNode && !IsEffect(nodes_[source]) &&
               index_.shape(input) == ShapeOf(id) && last_read[input] < target;
      };
      if (std::ranges::count_if(nodes_[id].inputs, is_kept_longer) > 1)
        continue;
      stages_[id] = target;
      for (const ValueId input : nodes_[id].inputs)
        last_read[input] = std::max(last_read[input], target);
    }
  }

  void FormGroups() {
    HashMap<std::pair<int, Dims>, NodeId> regions;
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
      groups_[id] = roles_[id] == Role::kReduction ? groups_[SourceOf(id)] : id;
      if (roles_[id] == Role::kMap)
        groups_[id] =
            regions.try_emplace({stages_[id].round, DimsOf(ShapeOf(id))}, id)
                .first->second;
    }
  }

  // A region that is the only reader of a product becomes its epilogue.
  void AdoptProducts() {
    std::vector<bool> has_product(nodes_.size());
    for (auto id = static_cast<NodeId>(nodes_.size()); id-- > 0;) {
      if (!IsProduct(nodes_[id])) continue;
      const ValueId product = nodes_[id].outputs[0];
      const auto users = index_.users(product);
      if (users.empty() || index_.is_output(product) ||
          FusedProductRows(index_.type(product),
                           index_.type(nodes_[id].inputs[1])) == 0)
        continue;
      const NodeId region = groups_[users[0]];
      if (roles_[region] != Role::kMap || has_product[region] ||
          ShapeOf(region) != ShapeOf(id) ||
          !std::ranges::all_of(
              users, [&](NodeId user) { return groups_[user] == region; }))
        continue;
      has_product[region] = true;
      groups_[id] = region;
    }
  }

  const GraphIndex index_;
  const std::vector<Node>& nodes_;
  std::vector<Stage> stages_;
  std::vector<Role> roles_;
  std::vector<NodeId> groups_;
};

}  // namespace

Graph Fuse(Graph graph, const OptimizeOptions& options) {
  FindShifts(graph);
  graph.nodes = Fuser(graph).FusedNodes(options.min_cluster_size);
  return graph;
}

}  // namespace tapeflow::internal
