#include "src/ops/state/freezing_level.h"

#include <algorithm>

#include "src/core/schema.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {

// The function Assign asks for itself, since the tracer of a body would take
// its op first. This is for the assignments of a graph that is replayed.
void FreezingLevel::Apply(const OpCall& call) {
  if (&call.op != &kAssign || !Holds(call.input(0))) ApplyBeneath(call);
}

bool FreezingLevel::Freezes(const Tensor& variable) {
  if (thread_state.ambient == nullptr) return false;
  bool holds = false;
  Level::ForEachOpen([&](const Level& level) {
    const auto* freezing = dynamic_cast<const FreezingLevel*>(&level);
    holds |= freezing != nullptr && freezing->Holds(variable);
  });
  return holds;
}

std::vector<const AbstractTensorHandle*> FreezingLevel::Frozen() {
  std::vector<const AbstractTensorHandle*> variables;
  Level::ForEachOpen([&](const Level& level) {
    const auto* freezing = dynamic_cast<const FreezingLevel*>(&level);
    if (freezing == nullptr) return;
    for (const Tensor& tensor : freezing->tensors_) {
      if (tensor.handle().assignable())
        variables.push_back(&StripTransparent(tensor).handle());
    }
  });
  return variables;
}

bool FreezingLevel::AreAlone() {
  bool alone = true;
  Level::ForEachOpen([&](const Level& level) {
    alone &= dynamic_cast<const AmbientLevel*>(&level) == nullptr ||
             dynamic_cast<const FreezingLevel*>(&level) != nullptr;
  });
  return alone;
}

bool FreezingLevel::Holds(const Tensor& variable) const {
  const AbstractTensorHandle* sought = &StripTransparent(variable).handle();
  return std::ranges::any_of(tensors_, [&](const Tensor& tensor) {
    return &StripTransparent(tensor).handle() == sought;
  });
}

}  // namespace tapeflow::internal
