#include "src/compiler/memory/memory_plan.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "src/compiler/memory/overwrites.h"
#include "src/compiler/node_kinds.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/axis_split.h"
#include "src/core/pool.h"
#include "src/ops/array/scatter.h"
#include "src/ops/reduce/log_softmax_at.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

bool IsSmall(const GraphIndex& index, ValueId value) {
  return index.shape(value).num_elements() <= MemoryPlan::kMaxPinnedElements;
}

// For each value, whether it is small, and so is whatever it is a view of.
std::vector<bool> FindSmallThroughout(const GraphIndex& index) {
  std::vector<bool> small(index.graph().values.size());
  for (ValueId value = 0; value < std::ssize(small); ++value)
    small[value] = IsSmall(index, value);
  for (const Node& node : index.graph().nodes) {
    if (IsView(node) && !small[node.inputs[0]]) small[node.outputs[0]] = false;
  }
  return small;
}

// Whether the node gives a sparse gradient to an optimizer, which may read just
// its rows.
bool GivesSparseGradient(const GraphIndex& index, const Node& node) {
  return node.op == &kScatterAdd &&
         StaysSparse(index.type(node.outputs[0]),
                     index.shape(node.inputs[1]).num_elements()) &&
         std::ranges::any_of(index.users(node.outputs[0]), [&](NodeId user) {
           return IsEffect(index.graph().nodes[user]);
         });
}

// For each value, whether it can lie in the arena: nothing keeps it after the
// call.
std::vector<bool> FindPlannable(const GraphIndex& index,
                                const CompilerTarget& target, bool pins) {
  const Graph& graph = index.graph();
  std::vector<bool> escapes(graph.values.size());
  std::vector<bool> plannable(graph.values.size());
  const std::vector<bool> small = FindSmallThroughout(index);
  for (const ValueId output : graph.outputs)
    escapes[output] = !pins || !small[output];
  for (const Node& node : std::views::reverse(graph.nodes)) {
    // A deferred result has memory of its own, or takes over that of its table.
    if (DefersItsWrites(index, node))
      escapes[node.inputs[0]] = escapes[node.outputs[0]] = true;
    if (GivesSparseGradient(index, node)) escapes[node.outputs[0]] = true;
    const bool has_kernel = node.op == &kFused || target.has_kernel(*node.op);
    if (IsView(node) ? escapes[node.outputs[0]] : !has_kernel) {
      for (const ValueId input : node.inputs) escapes[input] = true;
    } else if (!IsView(node) &&
               (node.op == &kFused || node.outputs.size() == 1)) {
      for (const ValueId output : node.outputs)
        plannable[output] = !escapes[output] && BytesOf(index.type(output)) > 0;
    }
  }
  const auto pin = [&](ValueId value) {
    plannable[value] = pins && IsSmall(index, value) && !escapes[value] &&
                       !graph.values[value].is_variable &&
                       BytesOf(index.type(value)) > 0;
  };
  std::ranges::for_each(graph.inputs, pin);
  std::ranges::for_each(graph.captures, pin, &Graph::Capture::value);
  return plannable;
}

// The value whose buffer another lies in, and where.
struct Home {
  ValueId owner;
  int64_t offset = 0;
  // It is all of the owner, with the elements in their order.
  bool is_whole = true;
};

// The parts of a concatenation are made in it, if they lie whole there.
std::vector<Home> FindHomes(const GraphIndex& index,
                            const std::vector<bool>& plannable) {
  const Graph& graph = index.graph();
  std::vector<Home> homes;
  homes.reserve(graph.values.size());
  for (ValueId value = 0; value < std::ssize(graph.values); ++value)
    homes.push_back({value});
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (node.op != &kConcat || !plannable[node.outputs[0]] ||
        AxisSplit(index.shape(node.outputs[0]),
                  AttributesOf<ConcatAttributes>(node).axis)
                .outer != 1)
      continue;
    Home next = homes[node.outputs[0]];
    next.is_whole = false;
    for (const ValueId part : node.inputs) {
      if (plannable[part] && homes[part].owner == part) homes[part] = next;
      next.offset += BytesOf(index.type(part));
    }
  }
  for (const Node& node : graph.nodes) {
    if (!IsView(node)) continue;
    Home& home = homes[node.outputs[0]] = homes[node.inputs[0]];
    home.is_whole &= node.op == &kReshape;
  }
  return homes;
}

// Hands out the block that was freed last, among those of about the right size,
// since that one is likeliest to be in the cache.
class Arena {
 public:
  struct Block {
    int64_t offset = -1;
    int64_t bytes = 0;
  };

  Block Take(int64_t bytes) {
    constexpr auto kAlignment = static_cast<int64_t>(pool::kAlignment);
    bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
    const auto fit = free_.lower_bound(bytes);
    if (fit == free_.end() || fit->first > 2 * bytes) {
      if (bytes > kMaxBytes - size_)
        throw Error(ErrorCode::kResourceExhausted,
                    "Trace: the memory that the function needs overflows");
      return {std::exchange(size_, size_ + bytes), bytes};
    }
    const Block block = {fit->second.back(), fit->first};
    fit->second.pop_back();
    if (fit->second.empty()) free_.erase(fit);
    return block;
  }

  void Give(Block block) { free_[block.bytes].push_back(block.offset); }
  int64_t size() const { return size_; }

 private:
  static constexpr int64_t kMaxBytes = int64_t{1} << 58;

  std::map<int64_t, std::vector<int64_t>> free_;
  int64_t size_ = 0;
};

// Whether a node may write an output over an input, element for element.
bool WritesOverInputs(const GraphIndex& index, const Node& node) {
  if (node.op == &kFused || node.op == &kLogSoftmaxAtGradient) return true;
  // In an op's own loop, a narrow row's load would wait for the last store.
  constexpr int64_t kMinColumns = 16;
  return IsMap(node) && !index.shape(node.outputs[0]).empty() &&
         index.shape(node.outputs[0])[-1] >= kMinColumns;
}

}  // namespace

MemoryPlan::MemoryPlan(const GraphIndex& index, const CompilerTarget& target,
                       bool pins)
    : pins(pins),
      offsets(index.graph().values.size(), -1),
      in_place(FindInPlace(index)) {
  const Graph& graph = index.graph();
  std::vector<bool> plannable = FindPlannable(index, target, pins);
  Arena arena;
  for (ValueId value = 0; pins && value < std::ssize(graph.values); ++value) {
    if (!plannable[value] || !IsSmall(index, value)) continue;
    offsets[value] = arena.Take(BytesOf(index.type(value))).offset;
    plannable[value] = false;
  }

  const std::vector<Home> homes = FindHomes(index, plannable);
  std::vector<NodeId> last_use(graph.values.size(), kNoNode);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs)
      last_use[homes[input].owner] = id;
    for (const ValueId output : graph.nodes[id].outputs)
      last_use[homes[output].owner] = id;
  }

  std::vector<Arena::Block> blocks(graph.values.size());
  // For each owner, how many inputs of its last reader lie in it.
  std::vector<int> last_reads(graph.values.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    for (const ValueId input : node.inputs) {
      if (last_use[homes[input].owner] == id) ++last_reads[homes[input].owner];
    }
    const auto is_spare = [&](ValueId input) {
      // A smaller value is in the cache wherever it is put.
      constexpr int64_t kMinBytes = 16 << 10;
      const Home home = homes[input];
      return home.is_whole && last_reads[home.owner] == 1 &&
             blocks[home.owner].offset >= 0 &&
             BytesOf(index.type(input)) >= kMinBytes;
    };
    const auto wants_block = [&](ValueId output) {
      return plannable[output] && homes[output].owner == output;
    };
    if (WritesOverInputs(index, node)) {
      for (const auto [i, j] :
           PairOverwrites(index, node, is_spare, wants_block))
        blocks[node.outputs[j]] =
            std::exchange(blocks[homes[node.inputs[i]].owner], {});
    }
    for (const ValueId output : node.outputs) {
      if (!plannable[output]) continue;
      const Home home = homes[output];
      if (blocks[home.owner].offset < 0)
        blocks[home.owner] = arena.Take(BytesOf(index.type(home.owner)));
      offsets[output] = blocks[home.owner].offset + home.offset;
    }
    const auto release = [&](ValueId value) {
      const ValueId owner = homes[value].owner;
      if (last_use[owner] == id && blocks[owner].offset >= 0)
        arena.Give(std::exchange(blocks[owner], {}));
    };
    std::ranges::for_each(node.outputs, release);
    std::ranges::for_each(node.inputs, release);
  }
  arena_bytes = arena.size();
}

}  // namespace tapeflow::internal
