#include "src/graph/tracer.h"

#include <algorithm>
#include <exception>
#include <map>
#include <utility>

#include "src/core/boundary.h"
#include "src/core/device.h"
#include "src/core/hash_map.h"
#include "src/core/hooks.h"
#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/core/ragged.h"
#include "src/graph/widening.h"
#include "src/ops/registry.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kGraphs = "A graph, or the body of a loop or a branch";

class TracedHandle final : public LevelHandle {
 public:
  TracedHandle(const Level& level, const Graph::Value& value, ValueId id)
      : LevelHandle(HandleKind::kTraced, level, value.type, value.is_variable,
                    Tensor()),
        id_(id) {}

  ValueId id() const { return id_; }

 private:
  ValueId id_;
};

// Runs an op on constants, unless that could hang, fails, or could leave an
// error on a device. Gives whether it ran.
bool RunIfHarmless(const OpCall& call) {
  const bool is_users = call.op.index >= std::ssize(BuiltInOps());
  if (HoldsBody(call.op) || (is_users && !call.inputs.empty()) ||
      (NeedsPlacement(call.inputs) && !AnyRagged(call.inputs)))
    return false;
  try {
    Execute(call);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

class Tracer final : public AmbientLevel {
 public:
  explicit Tracer(Folding folding, const Inputs* arguments = nullptr)
      : early_(graph_, arguments) {
    if (folding == Folding::kHarmless) {
      shield_ = this;
    } else if (tracing_.enclosing() != nullptr) {
      shield_ = static_cast<Tracer*>(tracing_.enclosing())->shield_;
    }
  }

  Graph Record(absl::Span<const Graph::Value> inputs, ListFunction body) {
    std::vector<Tensor> arguments;
    for (const Graph::Value& input : inputs) {
      graph_.inputs.push_back(AddValue(input));
      arguments.push_back(HandleFor(graph_.inputs.back()));
    }
    for (const Tensor& output : body(arguments))
      graph_.outputs.push_back(Lift(ResultWithin(*this, output, "Trace")));
    return Finish();
  }

  std::vector<Guard> TakeGuards() { return std::move(guards_); }

  void Apply(const OpCall& call) override {
    InputList inputs;
    bool constant = call.op.num_variables == 0 && !call.op.crosses_devices &&
                    !HoldsCrossingFunction(call.attributes);
    for (const Tensor* input : call.inputs) {
      inputs.push_back(&StripClosed(*input, call.op.name));
      constant &= inputs.back()->handle().level() == 0 &&
                  !WidensLargeTensor(call.op, input->type(), call.attributes);
    }
    const OpCall live = call.With(inputs);
    if (constant) {
      for (const Tensor* input : inputs) NoteUse(*input);
      if (shield_ == nullptr) return Execute(live);
      if (shield_ != this) return shield_->Apply(live);
      if (RunIfHarmless(live)) return;
    }
    if (call.op.inverse != nullptr && Cancel(live)) return;
    Graph::Node node = {
        .op = &call.op,
        .inputs = {},
        .attributes = {call.attributes.begin(), call.attributes.end()},
        .outputs = {}};
    for (const TensorType& type : InferTypes(live)) {
      if (call.op.crosses_devices) CheckNotRagged(live, type);
      node.outputs.push_back(AddValue({type}));
    }
    for (const Tensor* input : inputs) node.inputs.push_back(Lift(*input));
    for (size_t i = 0; i < node.outputs.size(); ++i)
      call.outputs[i] = HandleFor(node.outputs[i]);
    if (CheckingNumerics()) node.origin = CurrentOrigin();
    if (call.op.inverse != nullptr)
      invertible_[node.outputs[0]] = graph_.nodes.size();
    graph_.nodes.push_back(std::move(node));
  }

  void NoteUse(const Tensor& tensor) override {
    used_.FindOrAdd(&tensor.handle(), [&] { return tensor; });
  }

  // The nodes run outside this trace, so an enclosing one gets a guard too.
  Tensor Specialize(const Tensor& tensor, const char* who) override {
    const ScopedLevel hidden = Hide();
    const ScopedLevel outside(thread_state.tracer, tracing_.enclosing());
    const ValueId id = As<TracedHandle>(tensor).id();
    if (std::ranges::find(guards_, id, &Guard::value) == guards_.end())
      guards_.push_back(early_.GuardOn(id, who));
    return early_.ValueOf(id, who);
  }

 private:
  Graph Finish() {
    for (auto& [handle, tensor] : used_) {
      // A tensor that only this trace holds can never be watched or rebound.
      if (!handle->unique()) graph_.used_tensors.push_back(std::move(tensor));
    }
    std::sort(graph_.used_tensors.begin(), graph_.used_tensors.end(),
              HandleOrder);
    return std::move(graph_);
  }

  // An unknown size in an output means that the components differ in shape,
  // unless it came in with an input, as it does under InferTypes.
  static void CheckNotRagged(const OpCall& call, const TensorType& output) {
    if (HasUnknownSize(output.shape) &&
        std::ranges::none_of(call.inputs, HasUnknownSize, &Tensor::shape))
      ThrowRagged(kGraphs, output);
  }

  // If the call undoes an earlier node, gives it that node's inputs.
  bool Cancel(const OpCall& call) const {
    const auto id_of = [&](const Tensor* input) {
      return Owns(*input) ? As<TracedHandle>(*input).id() : ValueId{-1};
    };
    const auto found = invertible_.find(id_of(call.inputs[0]));
    if (found == invertible_.end()) return false;
    const Graph::Node& node = graph_.nodes[found->second];
    if (node.op != call.op.inverse ||
        !std::ranges::equal(node.outputs, call.inputs, {}, {}, id_of))
      return false;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      call.outputs[i] = HandleFor(node.inputs[i]);
    return true;
  }

  ValueId AddValue(const Graph::Value& value) {
    graph_.values.push_back(value);
    return static_cast<ValueId>(graph_.values.size()) - 1;
  }

  Tensor HandleFor(ValueId id) const {
    return Tensor(new TracedHandle(*this, graph_.values[id], id));
  }

  ValueId Lift(const Tensor& tensor) {
    if (Owns(tensor)) return As<TracedHandle>(tensor).id();
    if (IsRagged(tensor)) ThrowRagged(kGraphs, tensor.type());
    return captured_.FindOrAdd(&tensor.handle(), [&] {
      const ValueId value = AddValue(ValueLike(tensor));
      graph_.captures.push_back({value, tensor});
      if (tensor.handle().level() == 0) NoteUse(tensor);
      return value;
    });
  }

  ScopedLevel tracing_{thread_state.tracer, this};
  // A scope applies when the graph runs, so one graph serves every device.
  WithoutDeviceScope no_scope_;
  // The innermost trace of code that may never run. It takes the ops on
  // constants of any traced function that this code calls.
  Tracer* shield_ = nullptr;
  Graph graph_;
  PartialRun early_;
  std::vector<Guard> guards_;
  // The position of each node that has an inverse, by its first output.
  std::map<ValueId, size_t> invertible_;
  FlatMap<const AbstractTensorHandle*, ValueId> captured_;
  FlatMap<const AbstractTensorHandle*, Tensor> used_;
};

}  // namespace

Graph TraceGraph(absl::Span<const Graph::Value> inputs, ListFunction body,
                 Folding folding) {
  return Tracer(folding).Record(inputs, body);
}

Graph TraceCallOn(Inputs arguments, ListFunction body,
                  std::vector<Guard>& guards) {
  std::vector<Graph::Value> inputs;
  for (const Tensor* argument : arguments) {
    if (IsRagged(*argument)) ThrowRagged("Trace", argument->type());
    inputs.push_back(ValueLike(*argument));
  }
  Tracer tracer(Folding::kAll, &arguments);
  Graph graph = tracer.Record(inputs, body);
  guards = tracer.TakeGuards();
  return graph;
}

void InheritUsedTensors(const Graph& graph) {
  if (thread_state.tracer == nullptr) return;
  for (const Tensor& tensor : graph.used_tensors)
    thread_state.tracer->NoteUse(tensor);
}

}  // namespace tapeflow::internal
