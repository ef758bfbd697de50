#include "src/graph/renumber.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "src/core/device.h"
#include "src/core/schema.h"
#include "src/graph/subgraph.h"
#include "src/ops/collective/component_number.h"

namespace tapeflow::internal {
namespace {

// What a loop carries is on its device from the second step on.
void MarkCarried(const OpDef& op, Attributes attributes,
                 std::vector<bool>& placed) {
  const auto count_of = [&](std::string_view name, int64_t if_absent) {
    const auto* count = FindAttribute<int64_t>(op, attributes, name);
    return count != nullptr ? *count : if_absent;
  };
  const int64_t first = count_of("num_captures", 0);
  std::fill_n(placed.begin() + first,
              count_of("num_carried", std::ssize(placed) - first), true);
}

// A value that comes from the host's tensors alone keeps the host's number. So
// a body that runs again for its gradient draws as it did the first time,
// wherever it ran then.
void RenumberInPlace(const OpDef& op, std::vector<Attribute>& attributes,
                     std::vector<bool> placed, int component, int count) {
  if (&op == &kComponentNumber) {
    // Unsigned, since a loaded file may hold any attributes.
    const auto before = FromList<ComponentAttributes>(attributes);
    const auto stride = static_cast<uint64_t>(before.count);
    const ComponentAttributes after = {
        .start = static_cast<int64_t>(before.start + stride * component),
        .count = static_cast<int64_t>(stride * count)};
    std::ranges::move(ToList(after), attributes.begin());
    return;
  }
  if (op.control == Control::kLoop) MarkCarried(op, attributes, placed);
  for (Attribute& attribute : attributes) {
    const auto* original = FunctionAs<Subgraph>(attribute);
    if (original == nullptr) continue;
    Graph body = original->graph();
    std::vector<bool> is_placed(body.values.size());
    // A predicate comes first, and is no input of the body.
    const size_t skipped = placed.size() - body.inputs.size();
    for (size_t i = 0; i < body.inputs.size(); ++i)
      is_placed[body.inputs[i]] = placed[skipped + i];
    for (Graph::Node& node : body.nodes) {
      std::vector<bool> inputs;
      for (const ValueId id : node.inputs) inputs.push_back(is_placed[id]);
      if (std::count(inputs.begin(), inputs.end(), true) == 0) continue;
      for (const ValueId id : node.outputs) is_placed[id] = true;
      if (AsksComponentNumber(*node.op, node.attributes)) {
        RenumberInPlace(*node.op, node.attributes, std::move(inputs), component,
                        count);
      }
    }
    attribute = std::make_shared<const Subgraph>(std::move(body));
  }
}

}  // namespace

bool AsksComponentNumber(const OpDef& op, Attributes attributes) {
  if (!HoldsBody(op)) return &op == &kComponentNumber;
  return std::ranges::any_of(attributes, [](const Attribute& attribute) {
    const auto* body = FunctionAs<Subgraph>(attribute);
    return body != nullptr &&
           std::ranges::any_of(
               body->graph().nodes, [](const Graph::Node& node) {
                 return AsksComponentNumber(*node.op, node.attributes);
               });
  });
}

std::vector<Attribute> Renumber(const OpCall& call, int component, int count) {
  std::vector<Attribute> attributes(call.attributes.begin(),
                                    call.attributes.end());
  std::vector<bool> placed;
  for (const Tensor* input : call.inputs) placed.push_back(IsPlaced(*input));
  RenumberInPlace(call.op, attributes, std::move(placed), component, count);
  return attributes;
}

}  // namespace tapeflow::internal
