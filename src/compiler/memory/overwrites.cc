#include "src/compiler/memory/overwrites.h"

#include <algorithm>
#include <iterator>
#include <list>
#include <map>
#include <utility>

#include "src/compiler/node_kinds.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/variable_handle.h"
#include "src/ops/array/scatter.h"
#include "src/ops/checks.h"
#include "src/ops/nn/optimizer.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

// Tells whether a variable could take its new value sooner than at its Assign.
class EarlyAssignments {
 public:
  explicit EarlyAssignments(const GraphIndex& index) : index_(index) {
    NodeId last = kNoNode;
    for (const Node& node : index.graph().nodes) {
      last_failing_.push_back(last);
      if (!CannotFail(node))
        last = static_cast<NodeId>(last_failing_.size()) - 1;
    }
  }

  // The last node before `assign` that touches its variable, or could fail.
  NodeId LastObstacle(NodeId assign) const {
    const auto users = index_.users(index_.graph().nodes[assign].inputs[0]);
    const auto* own = std::ranges::lower_bound(users, assign);
    return std::max(last_failing_[assign],
                    own == users.begin() ? kNoNode : own[-1]);
  }

 private:
  static bool CannotFail(const Node& node) {
    return node.op == &kFused || IsMap(node) || IsView(node) ||
           (IsEffect(node) && !PreparesUpdate(*node.op) &&
            !HoldsBody(*node.op));
  }

  const GraphIndex& index_;
  std::vector<NodeId> last_failing_;  // Before each node.
};

}  // namespace

std::vector<Overwrite> PairOverwrites(
    const GraphIndex& index, const Node& node,
    absl::FunctionRef<bool(ValueId input)> spare,
    absl::FunctionRef<bool(ValueId output)> wants) {
  // An input is given up after it has failed so many outputs.
  constexpr int kMaxTries = 32;
  struct Candidate {
    size_t input;
    int tries = 0;
  };
  const auto key_of = [&](ValueId value) {
    // A region knows the addresses at which it reads, whatever the shape.
    const Shape& shape = index.shape(value);
    return std::pair(index.type(value).dtype, node.op == &kFused
                                                  ? Dims{shape.num_elements()}
                                                  : DimsOf(shape));
  };
  std::map<std::pair<DType, Dims>, std::list<Candidate>> by_type;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (spare(node.inputs[i])) by_type[key_of(node.inputs[i])].push_back({i});
  }
  std::vector<Overwrite> pairs;
  for (size_t j = 0; j < node.outputs.size() && !by_type.empty(); ++j) {
    if (!wants(node.outputs[j])) continue;
    std::list<Candidate>& candidates = by_type[key_of(node.outputs[j])];
    for (auto next = candidates.begin(); next != candidates.end();) {
      if (node.op != &kFused ||
          FusedRegionOf(node.attributes).MayOverwrite(next->input, j)) {
        pairs.push_back({next->input, j});
        candidates.erase(next);
        break;
      }
      next =
          ++next->tries < kMaxTries ? std::next(next) : candidates.erase(next);
    }
  }
  return pairs;
}

std::vector<MemoryPlan::InPlace> FindInPlace(const GraphIndex& index) {
  const auto& nodes = index.graph().nodes;
  const EarlyAssignments early(index);
  // For each value, its position among the outputs of its region.
  std::vector<size_t> positions(index.graph().values.size());
  // For a region and a variable, the input that is the last use of its value.
  std::map<std::pair<NodeId, ValueId>, size_t> last_reads;
  std::vector<MemoryPlan::InPlace> updates;
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    const Node& node = nodes[id];
    if (node.op == &kFused) {
      for (size_t j = 0; j < node.outputs.size(); ++j)
        positions[node.outputs[j]] = j;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const ValueId old_value = node.inputs[i];
        const Node* read = index.producer(old_value);
        if (read != nullptr && read->op == &kReadVariable &&
            index.users(old_value).back() == id && !index.is_output(old_value))
          last_reads[{id, read->inputs[0]}] = i;
      }
    }
    if (node.op != &kAssign) continue;
    const ValueId variable = node.inputs[0];
    const ValueId value = node.inputs[1];
    const NodeId maker = index.producer_id(value);
    const auto read = last_reads.find({maker, variable});
    if (read != last_reads.end() && early.LastObstacle(id) <= maker &&
        FusedRegionOf(nodes[maker].attributes)
            .MayOverwrite(read->second, positions[value]))
      updates.push_back(
          {maker, variable, nodes[maker].inputs[read->second], value});
  }
  std::ranges::sort(updates, {}, &MemoryPlan::InPlace::node);
  return updates;
}

bool DefersItsWrites(const GraphIndex& index, const Node& node) {
  return (node.op == &kAddAt || node.op == &kSetAt) &&
         DefersWrites(index.type(node.inputs[0]), index.shape(node.inputs[2]));
}

void AssignScattersEarly(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) {
        return node.op == &kAddAt || node.op == &kSetAt;
      }))
    return;
  const GraphIndex index(graph);
  const EarlyAssignments early(index);
  // A node that stays has the turn 2 id + 1, and one that moves before it 2 id.
  std::vector<std::pair<int64_t, NodeId>> turns;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    turns.emplace_back(2 * int64_t{id} + 1, id);
    if (graph.nodes[id].op != &kAssign) continue;
    const ValueId value = graph.nodes[id].inputs[1];
    const Node* maker = index.producer(value);
    const NodeId reader = index.users(value).front();
    if (maker != nullptr && DefersItsWrites(index, *maker) &&
        early.LastObstacle(id) < reader)
      turns.back().first = 2 * int64_t{reader};
  }
  std::ranges::sort(turns);
  std::vector<Node> nodes;
  nodes.reserve(turns.size());
  for (const auto& [turn, id] : turns)
    nodes.push_back(std::move(graph.nodes[id]));
  graph.nodes = std::move(nodes);
}

}  // namespace tapeflow::internal
