#include "tapeflow/nn/frozen.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "src/core/level.h"
#include "src/core/op.h"

namespace tapeflow::internal {

// Drops assignments to its variables. Other effects go on, so a generator that
// a frozen layer holds still gives new draws.
class FreezingLevel final : public AmbientLevel {
 public:
  explicit FreezingLevel(std::vector<Tensor> tensors)
      : tensors_(std::move(tensors)) {}

  void Apply(const OpCall& call) override {
    if (call.op.name == std::string_view("Assign") && Holds(call.input(0))) {
      InferTypes(call);
    } else {
      ApplyBeneath(call);
    }
  }

  bool Holds(const Tensor& variable) const {
    const AbstractTensorHandle* sought = &StripTransparent(variable).handle();
    return std::ranges::any_of(tensors_, [&](const Tensor& tensor) {
      return &StripTransparent(tensor).handle() == sought;
    });
  }

 private:
  std::vector<Tensor> tensors_;
};

FrozenScope::FrozenScope(std::vector<Tensor> tensors)
    : level_(std::make_unique<FreezingLevel>(std::move(tensors))) {}

FrozenScope::~FrozenScope() = default;

bool FrozenScope::Holds(const Tensor& variable) {
  bool holds = false;
  Level::ForEachOpen([&](const Level& level) {
    const auto* freezing = dynamic_cast<const FreezingLevel*>(&level);
    holds |= freezing != nullptr && freezing->Holds(variable);
  });
  return holds;
}

}  // namespace tapeflow::internal
