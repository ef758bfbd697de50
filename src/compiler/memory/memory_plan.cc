#include "src/compiler/memory/memory_plan.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "src/compiler/node_kinds.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/axis_split.h"
#include "src/core/pool.h"
#include "src/core/variable_handle.h"
#include "src/ops/nn/optimizer.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

bool IsSmall(const GraphIndex& index, ValueId value) {
  return index.shape(value).num_elements() <= MemoryPlan::kMaxPinnedElements;
}

// Whether a value is small, and so is whatever it is a view of.
bool IsSmallThroughout(const GraphIndex& index, ValueId value) {
  while (IsSmall(index, value)) {
    const Node* producer = index.producer(value);
    if (producer == nullptr || !IsView(*producer)) return true;
    value = producer->inputs[0];
  }
  return false;
}

// For each value, whether it can lie in the arena: nothing keeps it after the
// call.
std::vector<bool> FindPlannable(const GraphIndex& index,
                                const CompilerTarget& target, bool pins) {
  const Graph& graph = index.graph();
  std::vector<bool> escapes(graph.values.size());
  std::vector<bool> plannable(graph.values.size());
  for (const ValueId output : graph.outputs)
    escapes[output] = !pins || !IsSmallThroughout(index, output);
  for (const Node& node : std::views::reverse(graph.nodes)) {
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
    for (const ValueId part : node.inputs) {
      if (plannable[part] && homes[part].owner == part) homes[part] = next;
      next.offset += BytesOf(index.type(part));
    }
  }
  for (const Node& node : graph.nodes) {
    if (IsView(node)) homes[node.outputs[0]] = homes[node.inputs[0]];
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

// Whether a node may write an output over an input, of which it is the last
// reader, element for element.
bool MayOverwrite(const GraphIndex& index, const std::vector<Home>& homes,
                  const Node& node, size_t input, size_t output) {
  // A smaller value is in the cache wherever it is put.
  constexpr int64_t kMinBytes = 16 << 10;
  ValueId source = node.inputs[input];
  const TensorType& type = index.type(node.outputs[output]);
  if ((node.op != &kFused && !IsMap(node)) || BytesOf(type) < kMinBytes ||
      index.type(source) != type)
    return false;
  const ValueId owner = homes[source].owner;
  if (std::ranges::count(node.inputs, owner,
                         [&](ValueId each) { return homes[each].owner; }) > 1)
    return false;
  // Only a reshape keeps the elements of the owner in their order.
  while (source != owner) {
    const Node* view = index.producer(source);
    if (view == nullptr || view->op != &kReshape) return false;
    source = view->inputs[0];
  }
  // In an op's own loop, a narrow row's load would wait for the last store.
  constexpr int64_t kMinColumns = 16;
  if (node.op != &kFused) return type.shape[-1] >= kMinColumns;
  return FusedRegionOf(node.attributes).MayOverwrite(input, output);
}

// Whether the variable can take its new value at `from` and not at the Assign
// at `to`: nothing between them touches it, or could fail.
bool MayAssignEarly(const GraphIndex& index, ValueId variable, NodeId from,
                    NodeId to) {
  constexpr NodeId kMaxDistance = 256;
  const auto is_harmless = [&](const Node& node) {
    return (node.op == &kFused || IsMap(node) || IsView(node) ||
            (IsEffect(node) && !PreparesUpdate(*node.op) &&
             !HoldsBody(*node.op))) &&
           std::ranges::count(node.inputs, variable) == 0;
  };
  const auto& nodes = index.graph().nodes;
  return to - from <= kMaxDistance &&
         std::all_of(nodes.begin() + from + 1, nodes.begin() + to, is_harmless);
}

std::vector<MemoryPlan::InPlace> FindInPlace(const GraphIndex& index) {
  const auto& nodes = index.graph().nodes;
  std::vector<MemoryPlan::InPlace> updates;
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    if (nodes[id].op != &kAssign) continue;
    const ValueId variable = nodes[id].inputs[0];
    const ValueId value = nodes[id].inputs[1];
    const NodeId maker = index.producer_id(value);
    if (maker == kNoNode || nodes[maker].op != &kFused ||
        !MayAssignEarly(index, variable, maker, id))
      continue;
    const Node& fused = nodes[maker];
    const size_t output =
        std::ranges::find(fused.outputs, value) - fused.outputs.begin();
    for (size_t input = 0; input < fused.inputs.size(); ++input) {
      const ValueId old_value = fused.inputs[input];
      const Node* read = index.producer(old_value);
      if (read != nullptr && read->op == &kReadVariable &&
          read->inputs[0] == variable &&
          index.users(old_value).back() == maker &&
          !index.is_output(old_value) &&
          FusedRegionOf(fused.attributes).MayOverwrite(input, output)) {
        updates.push_back({maker, variable, old_value, value});
        break;
      }
    }
  }
  std::ranges::sort(updates, {}, &MemoryPlan::InPlace::node);
  return updates;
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
    const TensorType& type = index.type(value);
    offsets[value] = arena
                         .Take(target.padded_size(type.shape.num_elements()) *
                               SizeOf(type.dtype))
                         .offset;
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
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    for (size_t j = 0; j < node.outputs.size(); ++j) {
      const ValueId output = node.outputs[j];
      if (!plannable[output]) continue;
      const Home home = homes[output];
      for (size_t i = 0; i < node.inputs.size() && home.owner == output &&
                         blocks[output].offset < 0;
           ++i) {
        const ValueId dying = homes[node.inputs[i]].owner;
        if (last_use[dying] == id && MayOverwrite(index, homes, node, i, j))
          blocks[output] = std::exchange(blocks[dying], {});
      }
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
  // A tile may start in a view and read past its end.
  constexpr int kWidest = std::ranges::max(kDTypes, {}, &DTypeInfo::size).size;
  arena_bytes = arena.size();
  if (pins) arena_bytes += target.padded_size(kMaxPinnedElements) * kWidest;
}

}  // namespace tapeflow::internal
