#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/core/hash_map.h"
#include "src/graph/graph_index.h"
#include "src/graph/replay.h"
#include "src/ops/control/loop_ops.h"

namespace tapeflow::internal {
namespace {

// The values that a scan starts from and runs over.
std::vector<ValueId> CarryAndXs(const Node& scan) {
  return {scan.inputs.begin() + AttributesOf<ScanAttributes>(scan).num_captures,
          scan.inputs.end()};
}

// The body of `first`, which also gives the stacked outputs of `second`. Both
// start alike, so if one step takes equal carries to equal carries, all do.
std::optional<Graph> MergedBody(const Node& first, const Node& second) {
  const auto ours = AttributesOf<ScanAttributes>(first);
  const auto theirs = AttributesOf<ScanAttributes>(second);
  if (ours.reverse != theirs.reverse || ours.num_carried != theirs.num_carried)
    return std::nullopt;
  const auto captures =
      absl::MakeConstSpan(first.inputs).first(ours.num_captures);
  const auto place_of = [&](ValueId capture) -> size_t {
    return std::ranges::find(captures, capture) - captures.begin();
  };
  for (size_t i = 0; i < theirs.num_captures; ++i) {
    if (place_of(second.inputs[i]) == captures.size()) return std::nullopt;
  }
  // A value that is captured twice is taken from its first place.
  const auto step = [&](const Node& scan, Leaves inputs) {
    const auto parts = AttributesOf<ScanAttributes>(scan);
    Tensors own;
    for (size_t i = 0; i < parts.num_captures; ++i)
      own.push_back(inputs[place_of(scan.inputs[i])]);
    return (*parts.body)(Join({own, inputs.subspan(ours.num_captures)}));
  };
  const auto both = [&](Leaves inputs) {
    const Tensors outputs = step(first, inputs);
    return Join({outputs, step(second, inputs)});
  };
  Graph body = TraceLike(ours.body->graph(), both, Folding::kHarmless);
  body.used_tensors.clear();
  MergeCommonSubexpressions(body);
  const auto again = body.outputs.begin() + std::ssize(first.outputs);
  const auto end = again + static_cast<int64_t>(ours.num_carried);
  if (!std::equal(again, end, body.outputs.begin())) return std::nullopt;
  body.outputs.erase(again, end);
  RemoveDeadCode(body);
  return body;
}

}  // namespace

void MergeScans(Graph& graph) {
  // The stacks of merged scans are all alive at once.
  int64_t bytes_left = int64_t{128} << 20;
  const auto is_scan = [](const Node& node) { return node.op == &kScan; };
  if (std::ranges::count_if(graph.nodes, is_scan) < 2) return;
  const GraphIndex index(graph);
  HashMap<std::vector<ValueId>, Node*> earliest;
  for (Node& node : graph.nodes) {
    if (!is_scan(node)) continue;
    Node& first = *earliest.try_emplace(CarryAndXs(node), &node).first->second;
    auto parts = AttributesOf<ScanAttributes>(first);
    const auto outputs = absl::MakeConstSpan(node.outputs);
    if (&first == &node || parts.num_carried > outputs.size() ||
        std::ranges::any_of(
            outputs.first(parts.num_carried), [&](ValueId last) {
              return index.is_output(last) || !index.users(last).empty();
            }))
      continue;
    const auto stacks = outputs.subspan(parts.num_carried);
    int64_t bytes = 0;
    for (const ValueId stack : stacks)
      bytes += std::min(BytesOf(index.type(stack)), bytes_left + 1);
    std::optional<Graph> merged =
        bytes <= bytes_left ? MergedBody(first, node) : std::nullopt;
    if (!merged) continue;
    bytes_left -= bytes;
    const auto body = std::make_shared<const Subgraph>(std::move(*merged));
    parts.body = body.get();
    first.attributes = NodeAttributes(parts);
    first.outputs.insert(first.outputs.end(), stacks.begin(), stacks.end());
    node.outputs.clear();
  }
  RemoveDeadCode(graph);
}

}  // namespace tapeflow::internal
