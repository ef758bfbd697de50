#include "tapeflow/io/saved_function.h"

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/graph/replay.h"
#include "src/graph/subgraph.h"
#include "src/io/functions/function_file.h"
#include "src/io/functions/saved_call.h"
#include "src/ops/control/body_checks.h"
#include "src/transforms/custom_gradient.h"
#include "src/transforms/flat.h"

namespace tapeflow {
namespace internal {
namespace {

constexpr const char* kName = "LoadedFunction";

// The tensors that take the place of variables, by the handle of each variable.
using StandIns = std::map<const AbstractTensorHandle*, Tensor>;
using VariableKeys = std::vector<const AbstractTensorHandle*>;

// The stand-ins also reach the rules of custom gradients.
Tensors ReplayWithStandIns(const Graph& graph, Leaves inputs,
                           const StandIns& stand_ins);

// Every rule of a loaded graph is a SavedRule.
const SavedRule& SavedRuleOf(const Graph::Node& node) {
  return *CustomRuleIn(node.attributes).pull.target<SavedRule>();
}

// Adds the replaced variables that the rules and bodies of `node` capture.
void FindReplaced(const Graph::Node& node, const StandIns& stand_ins,
                  std::set<const Subgraph*>& seen, VariableKeys& found) {
  for (const Attribute& attribute : node.attributes) {
    if (!std::holds_alternative<std::shared_ptr<const Function>>(attribute))
      continue;
    const Subgraph* inner = node.op->control == Control::kRuleOnly
                                ? SavedRuleOf(node).graph.get()
                                : &SubgraphOf(attribute);
    if (inner == nullptr || !seen.insert(inner).second) continue;
    for (const Graph::Capture& capture : inner->graph().captures) {
      const AbstractTensorHandle* key = &capture.tensor.handle();
      if (stand_ins.contains(key) && std::ranges::count(found, key) == 0)
        found.push_back(key);
    }
    for (const Graph::Node& other : inner->graph().nodes)
      FindReplaced(other, stand_ins, seen, found);
  }
}

// The stand-ins become further arguments of the op, with no gradient. So each
// transform hands the rule its own view of them, as it does of the others.
void ApplyRuleWithStandIns(const Graph::Node& node, const VariableKeys& keys,
                           const StandIns& stand_ins, Tensors& values) {
  const auto pull = [saved = SavedRuleOf(node), keys](CustomRule::Values all) {
    StandIns given;
    for (size_t i = 0; i < keys.size(); ++i) given[keys[i]] = all.x[i];
    all.x.remove_prefix(keys.size());
    const Tensors results = ReplayWithStandIns(
        saved.graph->graph(), Join({all.x, all.y, all.effects, all.dy}), given);
    Tensors dx(keys.size());
    auto next = results.begin();
    for (const bool has : saved.has_gradient)
      dx.push_back(has ? *next++ : Tensor());
    return dx;
  };
  Tensors inputs;
  for (const AbstractTensorHandle* key : keys)
    inputs.push_back(stand_ins.at(key));
  for (const ValueId id : node.inputs) inputs.push_back(values[id]);
  const size_t count =
      keys.size() + CustomRuleIn(node.attributes).num_arguments;
  Tensors outputs(node.outputs.size());
  Apply({*node.op,
         Borrow(inputs),
         {std::make_shared<const CustomRule>(count, pull)},
         absl::MakeSpan(outputs)});
  for (size_t i = 0; i < outputs.size(); ++i)
    values[node.outputs[i]] = std::move(outputs[i]);
}

// A stand-in that is only read need not be a variable.
void ApplyToStandIns(const OpCall& call) {
  if (&call.op != &kReadVariable) return Apply(call);
  call.outputs[0] = Snapshot(call.input(0));
}

Tensors ReplayWithStandIns(const Graph& graph, Leaves inputs,
                           const StandIns& stand_ins) {
  Tensors values = InitialValues(graph, inputs, [&](const Tensor& captured) {
    const auto found = stand_ins.find(&captured.handle());
    return found == stand_ins.end() ? captured : found->second;
  });
  for (const Graph::Node& node : graph.nodes) {
    std::set<const Subgraph*> seen;
    VariableKeys keys;
    if (!stand_ins.empty()) FindReplaced(node, stand_ins, seen, keys);
    if (keys.empty()) {
      ApplyNode(node, values, ApplyToStandIns);
    } else if (node.op->control == Control::kRuleOnly) {
      ApplyRuleWithStandIns(node, keys, stand_ins, values);
    } else {
      FailWith(
          ErrorCode::kUnimplemented, "CallWith",
          "a stand-in cannot reach a variable that only a pullback within "
          "a ",
          node.op->name,
          " uses. Give an undefined Tensor for it, and Assign to it instead");
    }
  }
  return ValuesAt(values, graph.outputs);
}

void CheckType(const char* what, size_t i, const Tensor& given,
               const TensorType& saved) {
  if (given.defined() && given.type() == saved) return;
  Fail(kName, what, " ", i, " is ",
       given.defined() ? Text(given.type()) : "undefined",
       ", but the function was saved for ", saved);
}

// What a loaded function traces. A call with other types traces again, so the
// checks here cover every call and cost a warm one nothing.
struct LoadedBody {
  Tensors operator()(const Tensors& stand_ins, const Tensors& inputs) const {
    const Tensors arguments = CheckedInputs(inputs);
    StandIns replacements;
    for (size_t i = 0; i < stand_ins.size(); ++i) {
      if (!stand_ins[i].defined()) continue;
      CheckType("variable", i, stand_ins[i], variables[i].type());
      replacements[&variables[i].handle()] = stand_ins[i];
    }
    return ReplayWithStandIns(graph.graph(), arguments, replacements);
  }

  Tensors CheckedInputs(Tensors inputs) const {
    const Graph& saved = graph.graph();
    if (inputs.size() != saved.inputs.size())
      Fail(kName, "takes ", saved.inputs.size(), " inputs, got ",
           inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Graph::Value& value = saved.values[saved.inputs[i]];
      CheckType("input", i, inputs[i], value.type);
      if (!value.is_variable) inputs[i] = Snapshot(inputs[i]);
    }
    return inputs;
  }

  TracedGraph graph;
  Tensors variables;
};

}  // namespace
}  // namespace internal

using internal::Tensors;

struct LoadedFunction::State {
  TracedGraph graph;
  Tensors variables;
  std::vector<TensorType> input_types;
  Traced<std::function<Tensors(const Tensors&, const Tensors&)>> traced;
};

std::vector<Tensor> LoadedFunction::operator()(
    absl::Span<const Tensor> inputs) const {
  return state_->traced(Tensors(), internal::Copy(inputs));
}

std::vector<Tensor> LoadedFunction::CallWith(
    absl::Span<const Tensor> variables, absl::Span<const Tensor> inputs) const {
  if (variables.size() != state_->variables.size()) {
    internal::Fail(internal::kName, "has ", state_->variables.size(),
                   " variables, got ", variables.size());
  }
  return state_->traced(internal::Copy(variables), internal::Copy(inputs));
}

const std::vector<TensorType>& LoadedFunction::input_types() const {
  return state_->input_types;
}

const std::vector<Tensor>& LoadedFunction::variables() const {
  return state_->variables;
}

const TracedGraph& LoadedFunction::graph() const { return state_->graph; }

void SaveFunction(const std::string& path, const TracedGraph& graph) {
  internal::NamingFile("SaveFunction", path, [&] {
    internal::WriteFunctionFile(
        path, internal::EncodeFunction(graph.graph_as_traced()));
  });
}

LoadedFunction LoadFunction(const std::string& path, TraceOptions options) {
  auto [graph, variables] = internal::NamingFile("LoadFunction", path, [&] {
    if (internal::thread_state.tracer != nullptr) {
      throw Error(ErrorCode::kFailedPrecondition,
                  "a function cannot be loaded while tracing. Load it first, "
                  "and capture it");
    }
    return internal::DecodeFunction(internal::ReadFunctionFile(path));
  });
  // A file holds no C++ value that could change.
  options.recheck = false;
  std::vector<TensorType> input_types = internal::TypesIn(graph, graph.inputs);
  const TracedGraph shared(
      std::make_shared<const internal::Graph>(std::move(graph)));
  return LoadedFunction(
      std::make_shared<const LoadedFunction::State>(LoadedFunction::State{
          shared,
          variables,
          std::move(input_types),
          {internal::LoadedBody{shared, variables}, std::move(options)}}));
}

}  // namespace tapeflow
