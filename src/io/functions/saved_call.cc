#include "src/io/functions/saved_call.h"

#include <algorithm>
#include <utility>

#include "src/io/bytes.h"
#include "src/ops/registry.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

using Types = std::vector<TensorType>;
using TypeSpan = absl::Span<const TensorType>;
using enum AttributeKind;

constexpr std::pair<std::string_view, AttributeKind> kKinds[] = {
    {"axes", kDims},
    {"axis", kInteger},
    {"batch_axes", kInteger},
    {"beta1", kReal},
    {"beta2", kReal},
    {"bias_gradient", kFlag},
    {"body", kBody},
    {"caller", kString},
    {"causal", kFlag},
    {"centers", kFlag},
    {"chain", kFlag},
    {"checks", kFlag},
    {"condition", kBody},
    {"count", kInteger},
    {"descending", kFlag},
    {"dilations", kDims},
    {"dtype", kDType},
    {"epsilon", kReal},
    {"groups", kInteger},
    {"high", kInteger},
    {"if_false", kBody},
    {"if_true", kBody},
    {"keep_dims", kFlag},
    {"labels", kString},
    {"low", kInteger},
    {"lower", kFlag},
    {"max_iterations", kInteger},
    {"momentum", kReal},
    {"nan_first", kFlag},
    {"needs_full_rank", kFlag},
    {"nesterov", kFlag},
    {"num_captures", kInteger},
    {"num_carried", kInteger},
    {"of_indices", kFlag},
    {"padding", kDims},
    {"path", kString},
    {"permutation", kDims},
    {"requirement", kString},
    {"reverse", kFlag},
    {"rule", kRule},
    {"scale", kReal},
    {"shape", kDims},
    {"size", kInteger},
    {"sizes", kDims},
    {"start", kInteger},
    {"step", kInteger},
    {"strides", kDims},
    {"transpose", kFlag},
    {"transpose_a", kFlag},
    {"transpose_b", kFlag},
    {"unit_diagonal", kFlag},
    {"weight_decay", kReal},
    {"window", kDims},
};

void Require(bool holds, const OpCall& call, const char* what) {
  if (!holds) Fail(call.op.name, "needs ", what);
}

Types TypesIn(const Graph& graph, absl::Span<const ValueId> ids) {
  Types types;
  types.reserve(ids.size());
  for (const ValueId id : ids) types.push_back(graph.values[id].type);
  return types;
}

bool IsPredicate(const TensorType& type) {
  return type == TensorType{DType::kBool, {}};
}

// The types that `body` gives, if it takes `inputs`.
Types ResultsOf(const OpCall& call, const Subgraph& body, TypeSpan inputs) {
  const Graph& graph = body.graph();
  Require(TypeSpan(TypesIn(graph, graph.inputs)) == inputs, call,
          "a body that takes the types of its inputs");
  const auto last =
      call.inputs.last(std::min(inputs.size(), call.inputs.size()));
  for (size_t i = 0; HoldsBody(call.op) && i < last.size(); ++i) {
    Require(graph.values[graph.inputs[i]].is_variable ==
                last[i]->handle().assignable(),
            call, "a body that takes its variables, and no others");
  }
  return TypesIn(graph, graph.outputs);
}

// The same for the attribute that gives the op's outputs.
Types OutputsOf(const OpCall& call, size_t attribute, TypeSpan inputs) {
  Types types = ResultsOf(call, SubgraphOf(call.attributes[attribute]), inputs);
  Require(types.size() == call.outputs.size(), call,
          "as many outputs as its body has");
  return types;
}

// An op may have variables only among its captures.
void RequirePlain(const OpCall& call, Inputs inputs) {
  for (const Tensor* input : inputs)
    Require(!input->handle().assignable(), call, "plain tensors to work on");
}

void CheckCheckpoint(const OpCall& call, TypeSpan inputs) {
  OutputsOf(call, 0, inputs);
}

void CheckCond(const OpCall& call, TypeSpan inputs) {
  Require(IsPredicate(inputs[0]), call, "a bool[] predicate");
  RequirePlain(call, call.inputs.first(1));
  inputs.remove_prefix(1);
  Require(OutputsOf(call, 0, inputs) == OutputsOf(call, 1, inputs), call,
          "branches that give the same types");
}

void CheckScan(const OpCall& call, TypeSpan inputs) {
  const auto captures = static_cast<uint64_t>(call.attribute<int64_t>(1));
  const auto carried = static_cast<uint64_t>(call.attribute<int64_t>(2));
  Require(captures < inputs.size() && carried < inputs.size() - captures &&
              carried <= call.outputs.size(),
          call, "its captures, its carry and a tensor to scan over");
  RequirePlain(call, call.inputs.subspan(captures));
  Types step(inputs.begin(), inputs.end());
  for (size_t i = inputs.size(); i-- > captures + carried;) {
    const Shape& shape = inputs[i].shape;
    Require(!shape.empty() && shape[0] == inputs.back().shape[0], call,
            "tensors to scan over that share a first axis");
    step[i].shape = Shape(absl::MakeConstSpan(shape).subspan(1));
  }
  const Types results = OutputsOf(call, 0, step);
  Require(TypeSpan(results).first(carried) == inputs.subspan(captures, carried),
          call, "a body that keeps the types of the carry");
}

void CheckWhile(const OpCall& call, TypeSpan inputs) {
  const Types tests = ResultsOf(call, SubgraphOf(call.attributes[0]), inputs);
  Require(!tests.empty() && IsPredicate(tests.back()), call,
          "a condition that gives bool[]");
  const Types carry = OutputsOf(call, 1, inputs);
  Require(carry.size() <= inputs.size() &&
              inputs.last(carry.size()) == TypeSpan(carry),
          call, "a body that keeps the types of the carry");
  RequirePlain(call, call.inputs.last(carry.size()));
  const Subgraph& condition = SubgraphOf(call.attributes[0]);
  Require(!condition.assigns() && !condition.draws(), call,
          "a condition that changes no variable");
  Require(call.attribute<int64_t>(2) >= -1, call,
          "max_iterations of 0 or more, or -1 for none");
}

void CheckCustomGradient(const OpCall& call, TypeSpan inputs) {
  const CustomRule& rule = CustomRuleIn(call.attributes);
  Require(rule.num_arguments + call.outputs.size() <= inputs.size(), call,
          "an input for each argument and each result");
  const SavedRule& saved = *rule.pull.target<SavedRule>();
  if (saved.graph == nullptr) return;
  const TypeSpan dy = inputs.subspan(rule.num_arguments, call.outputs.size());
  Types all(inputs.begin(), inputs.end());
  all.insert(all.end(), dy.begin(), dy.end());
  Require(std::ssize(ResultsOf(call, *saved.graph, all)) ==
              std::ranges::count(saved.has_gradient, true),
          call, "a rule that gives the gradients it lists");
  const Graph& graph = saved.graph->graph();
  for (const ValueId id : graph.inputs)
    Require(!graph.values[id].is_variable, call, "a rule on plain tensors");
}

void CheckReduction(const OpCall& call, TypeSpan /*inputs*/) {
  Require(!call.attribute<Dims>(0).empty(), call, "an axis or more");
}

// Its kernel keeps a matrix for each subset of the directions.
void CheckMatrixExpDerivative(const OpCall& call, TypeSpan inputs) {
  Require(inputs.size() <= 20, call, "at most 20 inputs");
}

constexpr std::pair<std::string_view, void (*)(const OpCall&, TypeSpan)>
    kChecks[] = {
        {"Checkpoint", CheckCheckpoint},
        {"CheckpointWithEffects", CheckCheckpoint},
        {"Cond", CheckCond},
        {"CondWithEffects", CheckCond},
        {"CustomGradient", CheckCustomGradient},
        {"MatrixExpDerivative", CheckMatrixExpDerivative},
        {"Max", CheckReduction},
        {"Min", CheckReduction},
        {"Prod", CheckReduction},
        {"Scan", CheckScan},
        {"ScanWithEffects", CheckScan},
        {"Sum", CheckReduction},
        {"While", CheckWhile},
        {"WhileWithEffects", CheckWhile},
};

void CheckCount(const OpCall& call, const char* what, int needed, size_t got) {
  if (needed == kVariadic && got == 0) Fail(call.op.name, "has no ", what);
  if (needed != kVariadic && got != static_cast<size_t>(needed))
    Fail(call.op.name, "has ", needed, " ", what, ", got ", got);
}

}  // namespace

std::vector<Tensor> SavedRule::operator()(
    const CustomRule::Values& values) const {
  if (graph == nullptr) {
    throw RuleNotSaved(
        ErrorCode::kUnimplemented,
        Text("CustomGradient: a saved function keeps pullbacks within "
             "pullbacks only ",
             kMaxRuleNesting, " deep, and this derivative needs more"));
  }
  const Tensors given =
      (*graph)(Join({values.x, values.y, values.effects, values.dy}));
  Tensors dx;
  dx.reserve(has_gradient.size());
  auto next = given.begin();
  for (const bool has : has_gradient) dx.push_back(has ? *next++ : Tensor());
  return dx;
}

std::optional<AttributeKind> FixedKindOf(const OpDef& op,
                                         std::string_view attribute) {
  if (op.index >= std::ssize(BuiltInOps())) return std::nullopt;
  for (const auto& [name, kind] : kKinds) {
    if (name == attribute) return kind;
  }
  return std::nullopt;
}

void CheckAttributeKind(const OpDef& op, std::string_view attribute,
                        AttributeKind kind) {
  const std::optional<AttributeKind> needed = FixedKindOf(op, attribute);
  if (needed ? kind != *needed : kind == kBody || kind == kRule)
    Fail(op.name, "attribute '", attribute, "' has the wrong type");
}

void CheckIsBody(const Graph& graph) {
  for (const Graph::Capture& capture : graph.captures) {
    if (capture.tensor.handle().assignable())
      FailMalformed("a body uses a variable that is not its input");
    if (capture.tensor.rank() > 0)
      FailMalformed("a body holds a constant that is not of rank 0");
  }
}

void CheckSavedCall(const OpCall& call) {
  const OpDef& op = call.op;
  if (!IsSavedByName(op) || op.crosses_devices) Fail(op.name, "is never saved");
  CheckCount(call, "inputs", op.num_inputs, call.inputs.size());
  if (!HoldsEffects(op))
    CheckCount(call, "outputs", op.num_outputs, call.outputs.size());
  Types types;
  bool is_constant = op.num_variables == 0;
  for (const Tensor* input : call.inputs) {
    Require(HoldsEffects(op) || input->handle().assignable() ==
                                    (std::ssize(types) < op.num_variables),
            call, "variables for what it reads or assigns, and no others");
    is_constant &= input->handle().level() == 0;
    types.push_back(input->type());
  }
  // The tracer would run it at once, at any cost in time and memory.
  Require(!is_constant, call, "an input that is not a constant");
  for (const auto& [name, check] : kChecks) {
    if (name == op.name) check(call, types);
  }
}

}  // namespace tapeflow::internal
