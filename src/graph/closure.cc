#include "src/graph/closure.h"

#include <algorithm>
#include <array>
#include <utility>

#include "src/core/device.h"
#include "src/core/hash_map.h"
#include "src/core/level.h"
#include "src/core/variable_handle.h"
#include "src/graph/graph_equality.h"
#include "src/graph/tracer.h"
#include "src/ops/random_key.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

using Key = const AbstractTensorHandle*;

Key VariableKey(const Tensor& variable) {
  return &StripTransparent(variable).handle();
}

// Whatever was assigned, a read credits the handle that it went through.
Tensor WithDerivativeOf(const Tensor& value, const Tensor& source) {
  if (!IsFloating(value.dtype()) || source.handle().level() == 0) return value;
  const Tensor zero = StopGradient(source) - source;
  return StopGradient(value) - Where(zero == 0, zero, 0);
}

// Runs effects on values that stand for the variables.
class StateThreader final : public AmbientLevel {
 public:
  void Apply(const OpCall& call) override {
    if (call.op.expand != nullptr) return call.op.expand(call);
    if (&call.op != &kReadVariable) {
      states.at(VariableKey(call.input(0))) = StopGradient(call.input(1));
    } else if (const auto state = states.find(VariableKey(call.input(0)));
               state != states.end()) {
      call.outputs[0] = WithDerivativeOf(state->second,
                                         snapshots.at(&call.input(0).handle()));
    } else {
      call.outputs[0] = snapshots.at(&call.input(0).handle());
    }
  }

  HashMap<Key, Tensor> states;
  // From before the op, each through whatever watches the variable.
  HashMap<Key, Tensor> snapshots;
};

std::vector<Graph::Value> ValuesOf(absl::Span<const TensorType> types) {
  std::vector<Graph::Value> values;
  for (const TensorType& type : types) values.push_back({type});
  return values;
}

// A loop that checkpoints each step traces the same graph each time, and the
// copies could outweigh the tensors that it saves.
std::shared_ptr<const Subgraph> SharedBody(Graph graph) {
  static thread_local std::array<std::weak_ptr<const Subgraph>, 4> recent;
  for (const auto& weak : recent) {
    auto other = weak.lock();
    if (other != nullptr && AreSameGraph(other->graph(), graph)) return other;
  }
  auto subgraph = std::make_shared<const Subgraph>(std::move(graph));
  std::move_backward(recent.begin(), recent.end() - 1, recent.end());
  recent[0] = subgraph;
  return subgraph;
}

}  // namespace

Closure::Closure(absl::Span<const Body> functions,
                 absl::Span<const TensorType> arguments) {
  std::vector<Graph> graphs;
  bool uses_variables = false;
  for (const Body function : functions) {
    graphs.push_back(TraceGraph(ValuesOf(arguments), function));
    InheritUsedTensors(graphs.back());
    FindStates(graphs.back());
    for (const Graph::Value& value : graphs.back().values)
      uses_variables |= value.is_variable;
  }
  if (uses_variables) {
    for (Graph& graph : graphs)
      graph = WithoutEffects(std::move(graph), arguments);
  }
  LiftCaptures(graphs);
  for (Graph& graph : graphs) {
    graph.used_tensors.clear();
    bodies_.push_back(SharedBody(std::move(graph)));
  }
}

void Closure::FindStates(const Graph& graph) {
  HashMap<ValueId, const Tensor*> captured;
  for (const Graph::Capture& capture : graph.captures)
    captured[capture.value] = &capture.tensor;
  HashMap<Key, size_t> positions;
  for (size_t i = 0; i < states_.size(); ++i)
    positions[VariableKey(states_[i].variable)] = i;
  has_effects_.push_back(false);
  for (const Graph::Node& node : graph.nodes) {
    if (node.op == &kReadVariable) continue;
    for (int i = 0; i < node.op->num_variables; ++i) {
      has_effects_.back() = true;
      const Tensor& variable = *captured.at(node.inputs[i]);
      const auto [position, is_new] =
          positions.try_emplace(VariableKey(variable), states_.size());
      if (is_new) states_.push_back({variable});
      states_[position->second].draws |= node.op->differs_by_example;
    }
  }
}

Graph Closure::WithoutEffects(Graph graph,
                              absl::Span<const TensorType> arguments) const {
  HashMap<Key, Tensor> snapshots;
  for (const Graph::Capture& capture : graph.captures) {
    if (capture.tensor.handle().assignable())
      snapshots[&capture.tensor.handle()] = Snapshot(capture.tensor);
  }
  std::vector<TensorType> inputs;
  inputs.reserve(states_.size() + arguments.size());
  for (const State& state : states_) inputs.push_back(state.variable.type());
  inputs.insert(inputs.end(), arguments.begin(), arguments.end());
  const Subgraph with_effects(std::move(graph));
  return TraceGraph(ValuesOf(inputs), [&](absl::Span<const Tensor> values) {
    StateThreader threader;
    threader.snapshots = std::move(snapshots);
    for (size_t i = 0; i < states_.size(); ++i)
      threader.states[VariableKey(states_[i].variable)] = values[i];
    const std::vector<Tensor> results =
        with_effects(values.subspan(states_.size()));
    std::vector<Tensor> outputs;
    outputs.reserve(states_.size() + results.size());
    for (const State& state : states_)
      outputs.push_back(threader.states[VariableKey(state.variable)]);
    outputs.insert(outputs.end(), results.begin(), results.end());
    return outputs;
  });
}

void Closure::LiftCaptures(std::vector<Graph>& graphs) {
  const auto is_lifted = [](const Graph::Capture& capture) {
    return capture.tensor.handle().level() != 0 || capture.tensor.rank() > 0 ||
           IsPlaced(capture.tensor);
  };
  HashMap<Key, size_t> positions;
  for (const Graph& graph : graphs) {
    for (const Graph::Capture& capture : graph.captures) {
      if (is_lifted(capture) &&
          positions.try_emplace(&capture.tensor.handle(), captures_.size())
              .second) {
        captures_.push_back(capture.tensor);
      }
    }
  }
  for (Graph& graph : graphs) {
    std::vector<ValueId> inputs(captures_.size(), -1);
    for (const Graph::Capture& capture : graph.captures) {
      if (is_lifted(capture))
        inputs[positions[&capture.tensor.handle()]] = capture.value;
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] >= 0) continue;
      inputs[i] = static_cast<ValueId>(graph.values.size());
      graph.values.push_back({captures_[i].type()});
    }
    std::erase_if(graph.captures, is_lifted);
    graph.inputs.insert(graph.inputs.begin(), inputs.begin(), inputs.end());
  }
}

std::vector<Tensor> Closure::Call(const OpDef& op,
                                  absl::Span<const Tensor> before,
                                  absl::Span<const Tensor> after,
                                  Attributes attributes,
                                  size_t num_outputs) const {
  std::vector<Tensor> inputs(before.begin(), before.end());
  inputs.insert(inputs.end(), captures_.begin(), captures_.end());
  for (const State& state : states_)
    inputs.push_back(state.draws ? BeginDraws(state.variable)
                                 : Snapshot(state.variable));
  inputs.insert(inputs.end(), after.begin(), after.end());
  std::vector<Tensor> outputs(num_outputs);
  if (outputs.empty()) return outputs;
  Apply({op, Borrow(inputs), attributes, absl::MakeSpan(outputs)});
  for (size_t i = 0; i < states_.size(); ++i) {
    states_[i].draws ? EndDraws(states_[i].variable, outputs[i])
                     : Assign(states_[i].variable, outputs[i]);
  }
  outputs.erase(outputs.begin(), outputs.begin() + std::ssize(states_));
  return outputs;
}

}  // namespace tapeflow::internal
