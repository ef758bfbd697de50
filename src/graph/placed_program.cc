#include "src/graph/placed_program.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "src/core/device.h"
#include "src/core/placement.h"
#include "src/graph/outline.h"

namespace tapeflow::internal {
namespace {

// Devices are numbered as they appear among a segment's inputs, so that one
// plan serves all calls whose inputs are spread in the same way.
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
    spread.push_back(static_cast<int>(place));
  };
  for (const Tensor* input : inputs) add(DeviceOf(*input));
  add(DeviceFor({}));
  return spread;
}

// Follows the rules of ExecutePlaced. A node that needs a copy has no group.
std::vector<int> GroupByDevice(const Graph& graph, const Spread& spread) {
  std::vector<int> places(graph.values.size(), kHostGroup);
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    places[graph.inputs[i]] = spread[i];
  std::vector<int> groups;
  groups.reserve(graph.nodes.size());
  for (const Graph::Node& node : graph.nodes) {
    const auto is_placed = [&](ValueId id) { return places[id] != kHostGroup; };
    const auto leader = node.op->num_variables > 0
                            ? node.inputs.begin()
                            : std::ranges::find_if(node.inputs, is_placed);
    const int place =
        leader == node.inputs.end() ? spread.back() : places[*leader];
    const bool copies = std::ranges::any_of(node.inputs, [&](ValueId id) {
      return places[id] != place &&
             (is_placed(id) || graph.values[id].is_variable);
    });
    for (const ValueId id : node.outputs) places[id] = place;
    groups.push_back(copies ? kNoGroup : place);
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
    const auto make_share = [&](Graph part, int group) {
      return std::make_shared<const Share>(std::move(part), compiler_,
                                           group == kHostGroup);
    };
    return plans_
        .emplace(spread,
                 Outline(graph_, GroupByDevice(graph_, spread), make_share))
        .first->second;
  }

  const Graph graph_;
  const HostCompiler compiler_;
  mutable std::mutex mutex_;
  mutable std::map<Spread, Interpreter> plans_;
};

}  // namespace

bool UsesDevices(const Graph& graph) {
  return graph.CrossesDevices() ||
         std::ranges::any_of(graph.captures, IsPlaced, &Graph::Capture::tensor);
}

SharedExecutable PlaceProgram(const Graph& graph,
                              const HostCompiler& compiler) {
  std::vector<int> groups;
  groups.reserve(graph.nodes.size());
  for (const Graph::Node& node : graph.nodes)
    groups.push_back(node.CrossesDevices() ? kNoGroup : 0);
  return std::make_shared<const Interpreter>(
      Outline(graph, groups, [&](Graph part, int /*group*/) {
        return std::make_shared<const Segment>(std::move(part), compiler);
      }));
}

}  // namespace tapeflow::internal
