#include "src/io/onnx/plan.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "src/core/hash_map.h"
#include "src/io/bytes.h"
#include "src/io/onnx/quoted.h"
#include "src/io/onnx/support.h"

namespace tapeflow::internal::onnx {
namespace {

// The names of one graph, or of one call of a function.
struct Scope {
  const Scope* outer = nullptr;
  const Opsets* opsets = nullptr;
  // The attributes of the call that this is within, if any.
  const std::map<std::string_view, const AttributeProto*>* arguments = nullptr;
  int depth = 0;
  HashMap<std::string_view, Slot> slots = {};
};

class Planner {
 public:
  Planner(const ModelProto& model, bool may_draw)
      : model_(model), support_(may_draw) {
    for (const FunctionProto& function : model.functions) {
      functions_[{function.domain, function.name, function.overload}] =
          &function;
    }
  }

  Plan Finish() && {
    AddGraph(model_.graph, {.opsets = &model_.opsets}, plan_.main);
    for (const ValueInfoProto* input : plan_.inputs)
      support_.CheckInterface(*input);
    for (const ValueInfoProto& output : model_.graph.outputs) {
      // Tools that cut a model short often leave its new outputs untyped.
      if (output.element_type != 0 || output.container != nullptr)
        support_.CheckInterface(output);
    }
    support_.ThrowIfAnyIsLacking();
    return std::move(plan_);
  }

 private:
  // Inlining can make a short file long, so the result has a limit too. A name
  // costs more the longer it is, since it is hashed at each use.
  void Spend(size_t entries, std::string_view name = {}) {
    spent_ += static_cast<int64_t>(entries + name.size() / 256);
    if (spent_ <= kMaxProtoEntries) return;
    throw Error(
        ErrorCode::kResourceExhausted,
        Text("with its functions inlined, it has more than ", kMaxProtoEntries,
             " nodes, attributes and names, which is the limit"));
  }

  void Bind(Scope& scope, const std::string& name, Slot slot) {
    Spend(1, name);
    if (!name.empty() && !scope.slots.emplace(name, slot).second)
      FailMalformed("it defines the value ", Quoted(name), " twice");
  }

  Slot Define(Scope& scope, const std::string& name) {
    const Slot slot = name.empty() ? kOmitted : plan_.num_slots++;
    Bind(scope, name, slot);
    return slot;
  }

  // The reader has sorted the nodes, so a cycle shows here.
  Slot Find(const Scope& scope, const std::string& name) {
    Spend(1, name);
    if (name.empty()) return kOmitted;
    for (const Scope* at = &scope; at != nullptr; at = at->outer) {
      if (const auto found = at->slots.find(name); found != at->slots.end())
        return found->second;
    }
    // What we lack, such as a sparse initializer, may be what defines it.
    if (support_.lacks_any()) return kOmitted;
    FailMalformed("it uses the value ", Quoted(name),
                  " before anything defines it");
  }

  static void CheckDepth(const Scope& scope) {
    if (scope.depth <= kMaxGraphDepth) return;
    throw Error(ErrorCode::kResourceExhausted,
                Text("its graphs and functions are nested more than ",
                     kMaxGraphDepth, " deep, which is the limit"));
  }

  void AddInitializer(Scope& scope, const std::string& name, Value value) {
    if (name.empty()) FailMalformed("an initializer has no name");
    // Two branches may each have a tensor of one name. So may a million calls
    // of a function, and each copy of the name is kept.
    std::string distinct = name;
    while (!initializer_names_.insert(distinct).second) {
      Spend(1 + distinct.size() / 8);
      distinct += "#" + std::to_string(plan_.initializers.size());
    }
    const Slot slot = Define(scope, name);
    initializer_at_[slot] = plan_.initializers.size();
    plan_.initializers.push_back({std::move(distinct), slot, std::move(value)});
  }

  void AddGraph(const GraphProto& graph, Scope scope, Body& body) {
    CheckDepth(scope);
    body.proto = &graph;
    if (graph.has_sparse_initializer) support_.Lack("sparse initializers");
    for (const TensorProto& tensor : graph.initializers) {
      support_.CheckType(tensor.data_type);
      AddInitializer(scope, tensor.name, tensor.value);
    }
    for (const ValueInfoProto& input : graph.inputs) {
      if (input.name.empty()) FailMalformed("an input has no name");
      // Older files list their weights among the inputs too.
      const auto known = scope.slots.find(input.name);
      if (known != scope.slots.end() &&
          initializer_at_.contains(known->second)) {
        Spend(1, input.name);
        continue;
      }
      body.inputs.push_back(Define(scope, input.name));
      if (&body == &plan_.main) plan_.inputs.push_back(&input);
    }
    for (const NodeProto& node : graph.nodes) AddNode(node, scope, body);
    for (const ValueInfoProto& output : graph.outputs)
      body.outputs.push_back(Find(scope, output.name));
  }

  // Null for a reference to an attribute that the call does not give.
  const AttributeProto* Resolve(const AttributeProto& attribute,
                                const Scope& scope) {
    Spend(1, attribute.name);
    if (attribute.reference.empty()) return &attribute;
    Spend(0, attribute.reference);
    if (scope.arguments == nullptr) {
      FailMalformed("attribute ", Quoted(attribute.name),
                    " is a reference, but is in no function");
    }
    const auto found = scope.arguments->find(attribute.reference);
    if (found == scope.arguments->end()) return nullptr;
    if (found->second->graph == nullptr) return found->second;
    support_.Lack("a graph as the attribute of a function");
    return nullptr;
  }

  void AddNode(const NodeProto& node, Scope& scope, Body& body) {
    for (const std::string* name :
         {&node.domain, &node.op_type, &node.overload})
      Spend(1, *name);
    Step step;
    step.proto = &node;
    for (const std::string& name : node.inputs)
      step.inputs.push_back(Find(scope, name));
    const auto function =
        functions_.find({node.domain, node.op_type, node.overload});
    if (function != functions_.end())
      return Inline(*function->second, step, scope, body);

    while (!step.inputs.empty() && step.inputs.back() == kOmitted)
      step.inputs.pop_back();
    for (const AttributeProto& attribute : node.attributes) {
      const AttributeProto* value = Resolve(attribute, scope);
      if (value == nullptr) continue;
      StepAttribute& added = step.attributes.emplace_back(
          StepAttribute{attribute.name, value, {}});
      if (value->graph == nullptr) continue;
      AddGraph(*value->graph,
               {&scope, scope.opsets, scope.arguments, scope.depth + 1},
               added.body);
    }
    step.is_from_pytorch = model_.producer == "pytorch";
    support_.FindRow(step, *scope.opsets);
    if (step.row != nullptr) {
      support_.CheckStep(step);
      if (RestoreDuplicate(step, scope)) return;
    }
    for (const std::string& name : node.outputs)
      step.outputs.push_back(Define(scope, name));
    body.steps.push_back(std::move(step));
  }

  // PyTorch stores equal parameters once, and writes each other one as an
  // Identity of that. Training must be free to tell them apart again.
  bool RestoreDuplicate(const Step& step, Scope& scope) {
    if (!step.is_from_pytorch || scope.depth > 0 ||
        step.row->name != "Identity" || step.inputs.size() != 1 ||
        step.proto->outputs.size() != 1)
      return false;
    const auto original = initializer_at_.find(step.inputs[0]);
    if (original == initializer_at_.end()) return false;
    AddInitializer(scope, step.proto->outputs[0],
                   plan_.initializers[original->second].value);
    return true;
  }

  void Inline(const FunctionProto& function, const Step& call, Scope& caller,
              Body& body) {
    const NodeProto& node = *call.proto;
    if (std::ranges::count(calls_, &function) > 0)
      FailMalformed("the function ", Quoted(function.name), " calls itself");
    if (node.inputs.size() > function.inputs.size() ||
        node.outputs.size() > function.outputs.size()) {
      FailMalformed("a call has more inputs or outputs than the function ",
                    Quoted(function.name));
    }
    std::map<std::string_view, const AttributeProto*> arguments;
    for (const AttributeProto& attribute : function.defaults) {
      Spend(1, attribute.name);
      if (attribute.reference.empty()) arguments[attribute.name] = &attribute;
    }
    for (const AttributeProto& attribute : node.attributes) {
      if (const AttributeProto* value = Resolve(attribute, caller))
        arguments[attribute.name] = value;
    }
    Scope scope = {
        .opsets = function.opsets.empty() ? &model_.opsets : &function.opsets,
        .arguments = &arguments,
        .depth = caller.depth + 1};
    CheckDepth(scope);
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      Bind(scope, function.inputs[i],
           i < call.inputs.size() ? call.inputs[i] : kOmitted);
    }
    calls_.push_back(&function);
    for (const NodeProto& inner : function.nodes) AddNode(inner, scope, body);
    calls_.pop_back();
    for (size_t i = 0; i < node.outputs.size(); ++i)
      Bind(caller, node.outputs[i], Find(scope, function.outputs[i]));
  }

  const ModelProto& model_;
  SupportCheck support_;
  Plan plan_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>,
           const FunctionProto*>
      functions_;
  std::vector<const FunctionProto*> calls_;
  std::set<std::string> initializer_names_;
  HashMap<Slot, size_t> initializer_at_;
  int64_t spent_ = 0;
};

// Has each value freed after the last step of its own graph that reads it, be
// that in a subgraph. Gives the values of outer graphs that `body` reads.
std::vector<Slot> ScheduleFrees(Body& body) {
  // The list in which each value is so far to be freed.
  std::map<Slot, std::vector<Slot>*> last_use;
  std::vector<Slot> captured;
  const auto use = [&](const std::vector<Slot>& slots,
                       std::vector<Slot>& freed) {
    for (const Slot slot : slots) {
      const auto found = last_use.find(slot);
      if (found == last_use.end()) {
        captured.push_back(slot);
      } else {
        found->second = &freed;
      }
    }
  };
  for (const Slot input : body.inputs) last_use[input] = &body.freed;
  for (Step& step : body.steps) {
    use(step.inputs, step.freed);
    for (StepAttribute& attribute : step.attributes)
      use(ScheduleFrees(attribute.body), step.freed);
    for (const Slot output : step.outputs) last_use[output] = &step.freed;
  }
  use(body.outputs, body.freed);
  for (const auto& [slot, freed] : last_use) freed->push_back(slot);
  return captured;
}

}  // namespace

Plan MakePlan(const ModelProto& model, bool may_draw) {
  Plan plan = Planner(model, may_draw).Finish();
  ScheduleFrees(plan.main);
  return plan;
}

}  // namespace tapeflow::internal::onnx
