#include "src/graph/closure.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "src/core/device.h"
#include "src/core/hash_map.h"
#include "src/core/level.h"
#include "src/core/variable_handle.h"
#include "src/graph/graph_equality.h"
#include "src/graph/tracer.h"

namespace tapeflow::internal {
namespace {

using Key = const AbstractTensorHandle*;

// Two handles are surely different variables only if both are on the host. A
// traced one may stand for any variable of its type at a later call.
bool MayAlias(const Tensor& a, const Tensor& b) {
  const AbstractTensorHandle& x = StripTransparent(a).handle();
  const AbstractTensorHandle& y = StripTransparent(b).handle();
  if (x.kind() == HandleKind::kVariable && y.kind() == HandleKind::kVariable)
    return &x == &y;
  return a.type() == b.type();
}

// Adds the variables that `graph` may write, that a body within it reads for
// itself, or that are the flags of a condition.
void AddChanging(const Graph& graph, bool is_condition,
                 std::vector<Tensor>& changing) {
  std::vector<bool> changes(graph.values.size());
  for (const Graph::Node& node : graph.nodes) {
    if (node.op->num_variables == 0) continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Graph::Value& value = graph.values[node.inputs[i]];
      const bool is_flag = is_condition && value.type.dtype == DType::kBool;
      if (value.is_variable && (is_flag || HoldsEffects(*node.op) ||
                                WritesInput(*node.op, node.attributes, i)))
        changes[node.inputs[i]] = true;
    }
  }
  for (const auto& [value, tensor] : graph.captures) {
    if (changes[value]) changing.push_back(tensor);
  }
}

// Reads each variable that cannot change once, before the op, and has the
// bodies capture that value. Bodies that only read then have no effects.
void HoistReads(std::vector<Graph>& graphs, bool first_is_condition) {
  std::vector<Tensor> changing;
  for (size_t i = 0; i < graphs.size(); ++i)
    AddChanging(graphs[i], first_is_condition && i == 0, changing);
  HashMap<Key, Tensor> snapshots;
  std::vector<Tensor> variables;  // They keep the keys alive.
  for (Graph& graph : graphs) {
    for (auto& [value, tensor] : graph.captures) {
      const Tensor variable = tensor;
      if (!variable.handle().assignable() ||
          std::ranges::any_of(changing, [&](const Tensor& other) {
            return MayAlias(variable, other);
          }))
        continue;
      Tensor& snapshot = snapshots[&variable.handle()];
      if (!snapshot.defined()) snapshot = Snapshot(variable);
      variables.push_back(variable);
      tensor = snapshot;
      graph.values[value].is_variable = false;
    }
    if (variables.empty()) continue;
    const auto is_hoisted = [&](const Graph::Node& node) {
      return node.op == &kReadVariable &&
             !graph.values[node.inputs[0]].is_variable;
    };
    std::vector<ValueId> same(graph.values.size());
    std::iota(same.begin(), same.end(), 0);
    for (Graph::Node& node : graph.nodes) {
      for (ValueId& id : node.inputs) id = same[id];
      if (is_hoisted(node)) same[node.outputs[0]] = node.inputs[0];
    }
    for (ValueId& id : graph.outputs) id = same[id];
    std::erase_if(graph.nodes, is_hoisted);
  }
}

// For each value, whether it is a capture that must be an input of the op. Only
// a number on the host may stay in the body, and not even that if an op has
// nothing but such inputs: whoever traced the body again would run that op.
std::vector<bool> FindLifted(const Graph& graph) {
  std::vector<bool> stays(graph.values.size());
  std::vector<bool> lifted(graph.values.size());
  for (const auto& [value, tensor] : graph.captures) {
    stays[value] = tensor.handle().level() == 0 && tensor.rank() == 0 &&
                   !tensor.handle().assignable() && !IsPlaced(tensor);
    lifted[value] = !stays[value];
  }
  for (const Graph::Node& node : graph.nodes) {
    if (!node.inputs.empty() &&
        std::ranges::all_of(node.inputs,
                            [&](ValueId id) -> bool { return stays[id]; }))
      lifted[node.inputs[0]] = true;
  }
  return lifted;
}

// Reuses a recent body if it has the same graph. A loop that checkpoints each
// step traces one graph many times, and the copies could outweigh the tensors
// that it saves.
std::shared_ptr<const Subgraph> SharedBody(Graph graph) {
  static thread_local std::array<std::weak_ptr<const Subgraph>, 4> recent;
  for (const auto& weak : recent) {
    auto other = weak.lock();
    if (other != nullptr && AreSameGraph(other->graph(), graph) &&
        std::ranges::equal(other->graph().values, graph.values, {},
                           &Graph::Value::is_variable,
                           &Graph::Value::is_variable))
      return other;
  }
  auto subgraph = std::make_shared<const Subgraph>(std::move(graph));
  std::move_backward(recent.begin(), recent.end() - 1, recent.end());
  recent[0] = subgraph;
  return subgraph;
}

}  // namespace

Closure::Closure(absl::Span<const Body> functions,
                 absl::Span<const TensorType> arguments,
                 bool first_is_condition) {
  std::vector<Graph::Value> inputs;
  for (const TensorType& type : arguments) inputs.push_back({type});
  std::vector<Graph> graphs;
  for (const Body function : functions) {
    graphs.push_back(TraceGraph(inputs, function, Folding::kHarmless));
    InheritUsedTensors(graphs.back());
  }
  HoistReads(graphs, first_is_condition);
  LiftCaptures(graphs);
  for (Graph& graph : graphs) {
    graph.used_tensors.clear();
    bodies_.push_back(SharedBody(std::move(graph)));
  }
}

void Closure::LiftCaptures(std::vector<Graph>& graphs) {
  // For each graph, its value for each of the op's captures, or -1.
  std::vector<std::vector<ValueId>> inputs(graphs.size());
  HashMap<Key, size_t> positions;
  for (size_t g = 0; g < graphs.size(); ++g) {
    const std::vector<bool> lifted = FindLifted(graphs[g]);
    for (const auto& [value, tensor] : graphs[g].captures) {
      if (!lifted[value]) continue;
      size_t position =
          positions.try_emplace(&tensor.handle(), captures_.size())
              .first->second;
      inputs[g].resize(captures_.size() + 1, -1);
      // A variable's value may be a tensor that the graph captures as well.
      if (inputs[g][position] >= 0) position = captures_.size();
      if (position == captures_.size()) captures_.push_back(tensor);
      inputs[g][position] = value;
    }
    std::erase_if(graphs[g].captures, [&](const Graph::Capture& capture) {
      return lifted[capture.value];
    });
  }
  for (size_t g = 0; g < graphs.size(); ++g) {
    Graph& graph = graphs[g];
    inputs[g].resize(captures_.size(), -1);
    for (size_t i = 0; i < captures_.size(); ++i) {
      if (inputs[g][i] >= 0) continue;
      inputs[g][i] = static_cast<ValueId>(graph.values.size());
      graph.values.push_back(ValueLike(captures_[i]));
    }
    graph.inputs.insert(graph.inputs.begin(), inputs[g].begin(),
                        inputs[g].end());
  }
}

std::vector<Tensor> Closure::Call(const OpDef& op,
                                  absl::Span<const Tensor> before,
                                  absl::Span<const Tensor> after,
                                  Attributes attributes,
                                  size_t num_outputs) const {
  const bool takes_variables = std::ranges::any_of(
      captures_,
      [](const Tensor& capture) { return capture.handle().assignable(); });
  std::vector<Tensor> outputs(num_outputs);
  if (outputs.empty() && !takes_variables) return outputs;
  std::vector<Tensor> inputs;
  for (const Tensor& input : before) inputs.push_back(Snapshot(input));
  inputs.insert(inputs.end(), captures_.begin(), captures_.end());
  for (const Tensor& input : after) inputs.push_back(Snapshot(input));
  Apply({takes_variables ? *op.with_effects : op, Borrow(inputs), attributes,
         absl::MakeSpan(outputs)});
  return outputs;
}

}  // namespace tapeflow::internal
