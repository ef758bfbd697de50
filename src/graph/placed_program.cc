#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "src/core/device.h"
#include "src/core/fork.h"
#include "src/core/library_copy.h"
#include "src/core/placement.h"
#include "src/graph/device_function.h"
#include "src/graph/outline.h"
#include "src/graph/renumber.h"
#include "src/graph/subgraph.h"
#include "src/ops/nn/optimizer.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

// The devices of one call, numbered as they appear, with the host first. One
// plan serves all the calls that have the same pattern.
class CallDevices {
 public:
  // For each input and then the scope: the number of its device, and
  // whether that is parallel.
  using Pattern = std::vector<std::pair<int, bool>>;

  explicit CallDevices(Inputs inputs) {
    pattern_.reserve(inputs.size() + 1);
    for (const Tensor* input : inputs) {
      CheckUsable(input->handle());
      Add(DeviceOf(*input));
    }
    Add(DeviceFor({}));
  }

  const Pattern& pattern() const { return pattern_; }
  AbstractDevice& operator[](int number) const { return *devices_[number]; }
  int NumberOf(const AbstractDevice& device) const {
    return static_cast<int>(std::ranges::find(devices_, &device) -
                            devices_.begin());
  }

 private:
  void Add(AbstractDevice& device) {
    const int number = NumberOf(device);
    if (number == std::ssize(devices_)) devices_.push_back(&device);
    pattern_.emplace_back(number, device.num_components() > 0);
  }

  absl::InlinedVector<AbstractDevice*, 4> devices_ = {&HostDevice()};
  Pattern pattern_;
};

// Whether a body of `node` makes a floating result from the host's values
// alone.
bool LeavesResultOnHost(const Graph::Node& node,
                        absl::Span<const InputLocation> inputs) {
  return std::ranges::any_of(node.attributes, [&](const Attribute& attribute) {
    const Graph& body = SubgraphOf(attribute).graph();
    // A predicate comes first, and is no input of the body.
    const auto own = inputs.last(body.inputs.size());
    std::vector<bool> placed(body.values.size());
    for (size_t i = 0; i < own.size(); ++i)
      placed[body.inputs[i]] = own[i].device != &HostDevice();
    for (const Graph::Node& inner : body.nodes) {
      const bool any = std::ranges::any_of(
          inner.inputs, [&](ValueId id) -> bool { return placed[id]; });
      for (const ValueId id : inner.outputs) placed[id] = any;
    }
    return std::ranges::any_of(body.outputs, [&](ValueId id) {
      return !placed[id] && IsDifferentiable(body.values[id].type.dtype);
    });
  });
}

// Whether a parallel device must be handed this node by itself: to number its
// components, or so that none updates its parameters until all have passed the
// optimizer's checks. `cleared` is the result of the latest such check.
bool MeetsComponents(const Graph::Node& node, ValueId cleared) {
  return AsksComponentNumber(*node.op, node.attributes) ||
         (node.op == &kAssign && node.inputs[1] == cleared);
}

// The number of each node's device, or kNoGroup for a node that must be applied
// alone. Gives nothing if only running a body tells where its results are.
std::optional<std::vector<int>> GroupByDevice(const Graph& graph, Inputs inputs,
                                              const CallDevices& devices) {
  std::vector<AbstractDevice*> homes(graph.values.size(), &HostDevice());
  for (size_t i = 0; i < inputs.size(); ++i)
    homes[graph.inputs[i]] = &DeviceOf(*inputs[i]);
  std::vector<int> groups;
  groups.reserve(graph.nodes.size());
  ValueId cleared = -1;
  for (const Graph::Node& node : graph.nodes) {
    if (PreparesUpdate(*node.op)) cleared = node.outputs[0];
    absl::InlinedVector<InputLocation, 5> locations;
    for (const ValueId id : node.inputs)
      locations.push_back({homes[id], graph.values[id].is_variable});
    const OpPlacement placement = PlaceOp(*node.op, locations);
    const bool is_alone = placement.has_input_elsewhere ||
                          (placement.device->num_components() > 0 &&
                           MeetsComponents(node, cleared));
    if ((is_alone && HoldsBody(*node.op)) ||
        (placement.may_leave_results_on_host &&
         LeavesResultOnHost(node, locations)))
      return std::nullopt;
    for (const ValueId id : node.outputs) homes[id] = placement.device;
    groups.push_back(is_alone ? kNoGroup : devices.NumberOf(*placement.device));
  }
  return groups;
}

class PlacedProgram final : public Executable {
 public:
  PlacedProgram(Graph graph, GraphCompiler compiler)
      : graph_(std::move(graph)),
        compiler_(std::move(compiler)),
        crosses_devices_(graph_.CrossesDevices()) {
    // Plans copy the graph, and a new owner of a captured tensor would make
    // Trace suspect that it was rebound. So these are passed as inputs.
    std::erase_if(graph_.captures, [&](const Graph::Capture& capture) {
      if (!IsPlaced(capture.tensor) && !capture.tensor.handle().assignable())
        return false;
      graph_.inputs.push_back(capture.value);
      captured_.push_back(capture.tensor);
      return true;
    });
  }

  const Graph& graph() const override { return graph_; }

  void Run(Inputs arguments, absl::Span<Tensor> outputs) const override {
    InputList inputs(arguments.begin(), arguments.end());
    for (const Tensor& tensor : captured_) inputs.push_back(&tensor);
    const CallDevices devices(inputs);
    const Plan& plan = PlanFor(inputs, devices);
    auto next = plan.parts.begin();
    plan.caller.RunWith(inputs, outputs, [&](const OpCall& call) {
      if (&call.op != &kCallPart) return Apply(call);
      const Part& part = *next++;
      if (part.segment != nullptr)
        return part.segment->Run(call.inputs, call.outputs);
      const WithoutDeviceScope no_scope;
      devices[part.device].Run(part.function, call.inputs, call.outputs);
    });
  }

 private:
  // Either a function for the device of that number, or a segment that makes
  // its own plan once the nodes before it have shown where its inputs are.
  struct Part {
    int device = 0;
    SharedFunction function = nullptr;
    SharedExecutable segment = nullptr;
  };

  struct Plan {
    Interpreter caller;
    std::vector<Part> parts;
  };

  const Plan& PlanFor(Inputs inputs, const CallDevices& devices) const {
    // The cuts at ops that cross devices are the same for every call.
    const CallDevices::Pattern any;
    const auto& pattern = crosses_devices_ ? any : devices.pattern();
    const std::lock_guard lock(mutex_);
    if (const auto found = plans_.find(pattern); found != plans_.end())
      return found->second;
    return plans_.emplace(pattern, MakePlan(inputs, devices)).first->second;
  }

  Plan MakePlan(Inputs inputs, const CallDevices& devices) const {
    std::optional<std::vector<int>> groups;
    if (!crosses_devices_) groups = GroupByDevice(graph_, inputs, devices);
    OutlinedGraph outlined = Outline(graph_, groups ? *groups : Segments());
    Plan plan = {Interpreter(std::move(outlined.caller)), {}};
    for (auto& [graph, device] : outlined.parts) {
      plan.parts.push_back(
          groups ? Part{device, std::make_shared<const DeviceFunction>(
                                    std::move(graph), compiler_)}
                 : Part{.segment = PlaceProgram(std::move(graph), compiler_)});
    }
    return plan;
  }

  // One group, cut at the ops whose results may turn out to be anywhere.
  std::vector<int> Segments() const {
    std::vector<int> groups;
    groups.reserve(graph_.nodes.size());
    for (const Graph::Node& node : graph_.nodes) {
      const bool cuts =
          crosses_devices_ ? node.CrossesDevices() : HoldsBody(*node.op);
      groups.push_back(cuts ? kNoGroup : 0);
    }
    return groups;
  }

  Graph graph_;
  std::vector<Tensor> captured_;  // The last inputs of `graph_`.
  const GraphCompiler compiler_;
  const bool crosses_devices_;
  mutable Mutex mutex_;
  mutable std::map<CallDevices::Pattern, Plan> plans_;
};

}  // namespace

bool UsesDevices(const Graph& graph) {
  return graph.CrossesDevices() ||
         std::ranges::any_of(graph.captures, IsPlaced, &Graph::Capture::tensor);
}

SharedExecutable PlaceProgram(Graph graph, GraphCompiler compiler) {
  return std::make_shared<const PlacedProgram>(std::move(graph),
                                               std::move(compiler));
}

}  // namespace tapeflow::internal
