#include "src/graph/guards.h"

#include <algorithm>
#include <ranges>

#include "src/core/fail.h"
#include "src/core/host.h"
#include "src/core/read.h"
#include "src/core/variable_handle.h"
#include "src/graph/replay.h"

namespace tapeflow::internal {
namespace {

[[noreturn]] void FailUnknownShape(const char* who, const char* source) {
  FailWith(ErrorCode::kFailedPrecondition, who, "a shape depends on ", source,
           ", so no graph can have it. Make that value a constant, or run the "
           "function eagerly");
}

}  // namespace

Tensor PartialRun::ValueOf(ValueId id, const char* who) {
  values_.resize(graph_.values.size());
  // A second assignment would count as the user's rebinding of that tensor.
  const auto give = [&](ValueId value, const Tensor& tensor) {
    if (!values_[value].defined()) values_[value] = tensor;
  };
  for (const auto& [value, tensor] : graph_.captures) give(value, tensor);
  for (size_t i = 0; arguments_ != nullptr && i < arguments_->size(); ++i)
    give(graph_.inputs[i], *(*arguments_)[i]);

  std::vector<bool> is_wanted(values_.size());
  const auto is_missing = [&](ValueId value) {
    return is_wanted[value] && !values_[value].defined();
  };
  is_wanted[id] = true;
  std::vector<const Graph::Node*> nodes;
  // Two values may be one variable at the call, but only if they have one type.
  std::vector<TensorType> read_types;
  const auto may_be_read = [&](ValueId value) {
    return graph_.values[value].is_variable &&
           std::ranges::count(read_types, graph_.values[value].type) > 0;
  };
  for (const Graph::Node& node : std::views::reverse(graph_.nodes)) {
    const bool is_needed = std::ranges::any_of(node.outputs, is_missing);
    // A read sees the variable as the call finds it only if no write is before.
    if (node.op->num_variables > 0 && node.op != &kReadVariable &&
        (is_needed || std::ranges::any_of(node.inputs, may_be_read)))
      FailUnknownShape(who, "a draw, or a read that follows an assignment");
    if (!is_needed) continue;
    if (node.op == &kReadVariable)
      read_types.push_back(graph_.values[node.inputs[0]].type);
    nodes.push_back(&node);
    for (const ValueId input : node.inputs) is_wanted[input] = true;
  }
  if (std::ranges::any_of(graph_.inputs, is_missing) ||
      (!read_types.empty() && arguments_ == nullptr)) {
    FailUnknownShape(who,
                     "an input or a variable of a loop, a branch or a function "
                     "that is traced for its types alone");
  }
  for (const Graph::Node* node : std::views::reverse(nodes))
    ApplyNode(*node, values_);
  return KnownValue(values_[id], who);
}

Guard PartialRun::GuardOn(ValueId id, const char* who) {
  const Tensor value = ValueOf(id, who);
  Guard guard = {id, std::string(value.size() * SizeOf(value.dtype()), '\0')};
  ToMemory(value, guard.bytes.data());
  return guard;
}

std::optional<Guard> FirstFailure(const Graph& graph,
                                  absl::Span<const Guard> guards,
                                  Inputs arguments) {
  PartialRun run(graph, &arguments);
  for (const Guard& guard : guards) {
    Guard found = run.GuardOn(guard.value, "Trace");
    if (found.bytes != guard.bytes) return found;
  }
  return std::nullopt;
}

}  // namespace tapeflow::internal
