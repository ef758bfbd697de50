#include "src/compiler/schedule/wrap_regions.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/compiler/schedule/make_kernel.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/hash_map.h"

namespace tapeflow::internal {
namespace {

class RegionWrapper {
 public:
  RegionWrapper(const GraphIndex& index, const FusionPlan& plan)
      : index_(index),
        plan_(plan),
        nodes_(index.graph().nodes),
        last_region_(nodes_.size(), -1),
        is_listed_(nodes_.size()),
        is_stored_(index.graph().values.size()),
        constants_(is_stored_.size()) {
    for (const auto& [value, tensor] : index.graph().captures) {
      if (tensor.size() == 1 && !tensor.handle().assignable())
        constants_[value] = &tensor;
    }
  }

  Graph Wrap(const NodeGroups& groups, int min_nodes,
             const CompilerTarget& target) {
    for (const auto& group : groups) {
      std::vector<NodeId> members;
      if (plan_.role(group.back()) != Role::kOpaque) members = MembersOf(group);
      if (std::ssize(members) >= min_nodes) {
        ListRegion(std::move(members));
      } else {
        for (const NodeId id : group) ListAlone(id);
      }
    }
    for (const ValueId output : index_.graph().outputs) Store(output);

    const Graph& whole = index_.graph();
    Graph graph = {whole.values, whole.inputs,  whole.captures,
                   {},           whole.outputs, whole.used_tensors};
    graph.nodes.reserve(items_.size());
    for (const Item& item : items_) {
      graph.nodes.push_back(item.members.empty() ? nodes_[item.alone]
                                                 : Fused(item, target));
    }
    return graph;
  }

 private:
  using Role = FusionPlan::Role;

  // A node of the new graph.
  struct Item {
    NodeId alone = kNoNode;
    std::vector<NodeId> members = {};
  };

  bool IsInlined(NodeId id) const {
    return id != kNoNode && plan_.role(id) == Role::kInlined;
  }
  // Whether a region may compute the input for this member of it.
  bool MayCompute(NodeId member, size_t input) const {
    return plan_.role(member) != Role::kOpaque &&
           plan_.edge(member, input) != FusionPlan::Edge::kStored;
  }

  // The group, and the inlined nodes that it reads. A product comes first.
  std::vector<NodeId> MembersOf(absl::Span<const NodeId> group) {
    std::vector<NodeId> members(group.begin(), group.end());
    ++region_;
    for (const NodeId id : members) last_region_[id] = region_;
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows as it is read.
    for (size_t next = 0; next < members.size(); ++next) {
      const NodeId id = members[next];
      for (size_t i = 0; i < nodes_[id].inputs.size(); ++i) {
        const NodeId source = index_.producer_id(nodes_[id].inputs[i]);
        if (IsInlined(source) && MayCompute(id, i) &&
            std::exchange(last_region_[source], region_) != region_)
          members.push_back(source);
      }
    }
    std::ranges::sort(members, {}, [&](NodeId id) {
      return MayHeadRegion(nodes_[id]) ? kNoNode : id;
    });
    return members;
  }

  // Whether the current region computes this input of its member.
  bool IsInside(NodeId member, size_t input) const {
    const NodeId source = index_.producer_id(nodes_[member].inputs[input]);
    return source != kNoNode && last_region_[source] == region_ &&
           MayCompute(member, input);
  }

  // Has the value in memory before the next item runs.
  void Store(ValueId value) {
    std::vector<NodeId> missing;
    for (std::vector<ValueId> pending = {value}; !pending.empty();) {
      const NodeId id = index_.producer_id(pending.back());
      is_stored_[pending.back()] = true;
      pending.pop_back();
      if (!IsInlined(id) || is_listed_[id]) continue;
      is_listed_[id] = true;
      missing.push_back(id);
      pending.insert(pending.end(), nodes_[id].inputs.begin(),
                     nodes_[id].inputs.end());
    }
    std::ranges::sort(missing);
    for (const NodeId id : missing) items_.push_back({id});
  }

  void ListAlone(NodeId id) {
    for (const ValueId input : nodes_[id].inputs) Store(input);
    items_.push_back({id});
  }

  void ListRegion(std::vector<NodeId> members) {
    for (const NodeId id : members) {
      for (size_t i = 0; i < nodes_[id].inputs.size(); ++i) {
        if (!IsInside(id, i)) Store(nodes_[id].inputs[i]);
      }
    }
    items_.push_back({.members = std::move(members)});
  }

  Node Fused(const Item& item, const CompilerTarget& target) {
    ++region_;
    for (const NodeId id : item.members) last_region_[id] = region_;
    Node fused = {&kFused, {}, {}, {}};
    Graph region;
    region.nodes.reserve(item.members.size());
    // An inlined value may be both computed here and read from memory.
    FlatMap<std::pair<ValueId, bool>, ValueId> renamed;
    renamed.Reserve(2 * item.members.size());
    const auto rename = [&](ValueId value, bool is_inside) {
      return renamed.FindOrAdd({value, is_inside}, [&] {
        const auto own = static_cast<ValueId>(region.values.size());
        region.values.push_back(index_.graph().values[value]);
        if (is_inside) return own;
        if (constants_[value] != nullptr) {
          region.captures.push_back({own, *constants_[value]});
        } else {
          region.inputs.push_back(own);
          fused.inputs.push_back(value);
        }
        return own;
      });
    };
    for (const NodeId id : item.members) {
      Node& node = region.nodes.emplace_back(nodes_[id]);
      for (size_t i = 0; i < node.inputs.size(); ++i)
        node.inputs[i] = rename(node.inputs[i], IsInside(id, i));
      const ValueId output = node.outputs[0];
      node.outputs[0] = rename(output, /*is_inside=*/true);
      if (IsInlined(id) || !is_stored_[output]) continue;
      fused.outputs.push_back(output);
      region.outputs.push_back(node.outputs[0]);
    }
    auto kernel = std::make_shared<const loops::Kernel>(
        MakeKernel(region, plan_.unrolling(), target));
    const auto body = std::make_shared<const FusedRegion>(std::move(region),
                                                          std::move(kernel));
    fused.attributes = NodeAttributes(FusedAttributes{body.get()});
    return fused;
  }

  const GraphIndex& index_;
  const FusionPlan& plan_;
  const std::vector<Node>& nodes_;
  std::vector<Item> items_;
  int region_ = 0;
  // For each node.
  std::vector<int> last_region_;
  std::vector<bool> is_listed_;
  // For each value.
  std::vector<bool> is_stored_;
  std::vector<const Tensor*> constants_;
};

}  // namespace

Graph WrapRegions(const GraphIndex& index, const FusionPlan& plan,
                  const NodeGroups& groups, int min_nodes,
                  const CompilerTarget& target) {
  return RegionWrapper(index, plan).Wrap(groups, min_nodes, target);
}

}  // namespace tapeflow::internal
