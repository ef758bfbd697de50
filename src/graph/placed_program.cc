#include "src/graph/placed_program.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "src/core/device.h"
#include "src/core/fork.h"
#include "src/core/placement.h"
#include "src/graph/outline.h"
#include "src/graph/renumber.h"
#include "src/graph/subgraph.h"
#include "src/ops/nn/optimizer.h"

namespace tapeflow::internal {
namespace {

// Devices are numbered as they appear among a segment's inputs, so that one
// plan serves all calls whose inputs are spread in the same way. A parallel
// device has an odd number.
constexpr int kHostGroup = 0;

// The number of each input's device, and then of the scope's.
using Spread = std::vector<int>;

Spread SpreadOf(Inputs inputs) {
  absl::InlinedVector<const AbstractDevice*, 4> seen = {&HostDevice()};
  Spread spread;
  spread.reserve(inputs.size() + 1);
  const auto add = [&](const AbstractDevice& device) {
    const auto place = std::ranges::find(seen, &device) - seen.begin();
    if (place == std::ssize(seen)) seen.push_back(&device);
    spread.push_back(2 * static_cast<int>(place) +
                     (device.num_components() > 0 ? 1 : 0));
  };
  for (const Tensor* input : inputs) add(DeviceOf(*input));
  add(DeviceFor({}));
  return spread;
}

// Whether a body of `node` makes a floating result from the host's values
// alone.
bool LeavesResultOnHost(const Graph::Node& node,
                        const std::vector<int>& places) {
  return std::ranges::any_of(node.attributes, [&](const Attribute& attribute) {
    const Graph& body = SubgraphOf(attribute).graph();
    // A predicate comes first, and is no input of the body.
    const size_t skipped = node.inputs.size() - body.inputs.size();
    std::vector<bool> placed(body.values.size());
    for (size_t i = 0; i < body.inputs.size(); ++i)
      placed[body.inputs[i]] = places[node.inputs[skipped + i]] != kHostGroup;
    for (const Graph::Node& inner : body.nodes) {
      const bool any = std::ranges::any_of(
          inner.inputs, [&](ValueId id) -> bool { return placed[id]; });
      for (const ValueId id : inner.outputs) placed[id] = any;
    }
    return std::ranges::any_of(body.outputs, [&](ValueId id) {
      return !placed[id] && IsFloating(body.values[id].type.dtype);
    });
  });
}

// Whether a parallel device must be handed this node by itself: to number its
// components, or so that none updates its parameters until all have passed the
// optimizer's checks. `cleared` is the result of the latest such check.
bool MeetsComponents(const Graph::Node& node, ValueId cleared) {
  return AsksComponentNumber(*node.op, node.attributes) ||
         (node.op->name == std::string_view("Assign") &&
          node.inputs[1] == cleared);
}

// Follows the rules of ExecutePlaced. A node that runs alone has no group.
// Gives nothing if only running a body tells where its results are.
std::optional<std::vector<int>> GroupByDevice(const Graph& graph,
                                              const Spread& spread) {
  std::vector<int> places(graph.values.size(), kHostGroup);
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    places[graph.inputs[i]] = spread[i];
  std::vector<int> groups;
  groups.reserve(graph.nodes.size());
  ValueId cleared = -1;
  for (const Graph::Node& node : graph.nodes) {
    if (PreparesUpdate(*node.op)) cleared = node.outputs[0];
    const auto is_placed = [&](ValueId id) { return places[id] != kHostGroup; };
    const auto leader = node.op->num_variables > 0 && !HoldsBody(*node.op)
                            ? node.inputs.begin()
                            : std::ranges::find_if(node.inputs, is_placed);
    const int place =
        leader == node.inputs.end() ? spread.back() : places[*leader];
    const bool copies = std::ranges::any_of(node.inputs, [&](ValueId id) {
      return places[id] != place &&
             (is_placed(id) || graph.values[id].is_variable);
    });
    const bool is_alone =
        copies || (place % 2 == 1 && MeetsComponents(node, cleared));
    if (is_alone && HoldsBody(*node.op)) return std::nullopt;
    if (place % 2 == 1 && !node.inputs.empty() &&
        RunsOneBody(*node.op, is_placed(node.inputs[0])) &&
        LeavesResultOnHost(node, places))
      return std::nullopt;
    for (const ValueId id : node.outputs) places[id] = place;
    groups.push_back(is_alone ? kNoGroup : place);
  }
  return groups;
}

// One device's share of a segment.
class Share final : public Executable {
 public:
  Share(Graph graph, const HostCompiler& compiler, bool on_host)
      : function_(
            std::make_shared<const DeviceFunction>(std::move(graph), compiler)),
        on_host_(on_host) {}

  const Graph& graph() const override { return function_->graph(); }

  void Run(Inputs inputs, absl::Span<Tensor> outputs) const override {
    AbstractDevice& device = on_host_ ? HostDevice() : DeviceFor(inputs);
    const WithoutDeviceScope no_scope;
    device.Run(function_, inputs, outputs);
  }

 private:
  SharedFunction function_;
  bool on_host_;
};

// `graph` with the nodes between those that `cuts` picks made into segments.
Graph CutIntoSegments(const Graph& graph, const HostCompiler& compiler,
                      absl::FunctionRef<bool(const Graph::Node&)> cuts);

class Segment final : public Executable {
 public:
  Segment(Graph graph, HostCompiler compiler)
      : graph_(std::move(graph)), compiler_(std::move(compiler)) {}

  const Graph& graph() const override { return graph_; }

  void Run(Inputs inputs, absl::Span<Tensor> outputs) const override {
    PlanFor(SpreadOf(inputs)).Run(inputs, outputs);
  }

 private:
  const Interpreter& PlanFor(const Spread& spread) const {
    const std::lock_guard lock(mutex_);
    if (const auto found = plans_.find(spread); found != plans_.end())
      return found->second;
    return plans_.emplace(spread, Plan(spread)).first->second;
  }

  Graph Plan(const Spread& spread) const {
    const auto groups = GroupByDevice(graph_, spread);
    if (!groups) {
      return CutIntoSegments(graph_, compiler_, [](const Graph::Node& node) {
        return HoldsBody(*node.op);
      });
    }
    return Outline(graph_, *groups, [&](Graph part, int group) {
      return std::make_shared<const Share>(std::move(part), compiler_,
                                           group == kHostGroup);
    });
  }

  const Graph graph_;
  const HostCompiler compiler_;
  mutable Mutex mutex_;
  mutable std::map<Spread, Interpreter> plans_;
};

Graph CutIntoSegments(const Graph& graph, const HostCompiler& compiler,
                      absl::FunctionRef<bool(const Graph::Node&)> cuts) {
  std::vector<int> groups;
  groups.reserve(graph.nodes.size());
  for (const Graph::Node& node : graph.nodes)
    groups.push_back(cuts(node) ? kNoGroup : 0);
  return Outline(graph, groups, [&](Graph part, int /*group*/) {
    return std::make_shared<const Segment>(std::move(part), compiler);
  });
}

}  // namespace

bool UsesDevices(const Graph& graph) {
  return graph.CrossesDevices() ||
         std::ranges::any_of(graph.captures, IsPlaced, &Graph::Capture::tensor);
}

SharedExecutable PlaceProgram(const Graph& graph,
                              const HostCompiler& compiler) {
  return std::make_shared<const Interpreter>(CutIntoSegments(
      graph, compiler,
      [](const Graph::Node& node) { return node.CrossesDevices(); }));
}

}  // namespace tapeflow::internal
