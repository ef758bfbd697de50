#include "src/graph/subgraph.h"

#include <algorithm>
#include <utility>

#include "src/core/fail.h"
#include "src/core/nesting.h"
#include "src/core/variable_handle.h"

namespace tapeflow::internal {

Subgraph::Subgraph(Graph traced)
    : interpreter_(std::move(traced)),
      crosses_devices_(graph().CrossesDevices()) {
  for (const Graph::Node& node : graph().nodes) {
    for (const Attribute& attribute : node.attributes) {
      sums_components_ |= SumsComponents(attribute);
      if (const auto* body = FunctionAs<Subgraph>(attribute))
        depth_ = std::max(depth_, body->depth_ + 1);
    }
    if (node.op->num_variables == 0) continue;
    draws_ |= Draws(*node.op, node.attributes);
    assigns_ |= Assigns(*node.op, node.attributes);
    written_.resize(graph().values.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (WritesInput(*node.op, node.attributes, i))
        written_[node.inputs[i]] = true;
    }
  }
  if (depth_ > kMaxBodyDepth) {
    FailWith(ErrorCode::kResourceExhausted, "Nesting",
             "the bodies of Cond, Scan, While and Checkpoint lie more than ",
             kMaxBodyDepth, " deep in one another, which is the limit");
  }
}

bool Draws(const OpDef& op, Attributes attributes) {
  if (!HoldsEffects(op)) return op.differs_by_example;
  return std::ranges::any_of(BodiesIn(op, attributes), &Subgraph::draws,
                             SubgraphOf);
}

bool Assigns(const OpDef& op, Attributes attributes) {
  if (!HoldsEffects(op)) {
    return op.num_variables > 0 && &op != &kReadVariable &&
           !op.differs_by_example;
  }
  return std::ranges::any_of(BodiesIn(op, attributes), &Subgraph::assigns,
                             SubgraphOf);
}

bool WritesInput(const OpDef& op, Attributes attributes, size_t i) {
  if (!HoldsEffects(op))
    return std::cmp_less(i, op.num_variables) && &op != &kReadVariable;
  // A predicate comes first, and is no input of the bodies.
  const size_t skipped = op.control == Control::kBranch ? 1 : 0;
  return i >= skipped &&
         std::ranges::any_of(BodiesIn(op, attributes),
                             [&](const Attribute& body) {
                               return SubgraphOf(body).writes(i - skipped);
                             });
}

}  // namespace tapeflow::internal
