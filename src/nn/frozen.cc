#include "tapeflow/nn/frozen.h"

#include <memory>
#include <utility>
#include <vector>

#include "src/ops/state/freezing_level.h"

namespace tapeflow::internal {

FrozenScope::FrozenScope(std::vector<Tensor> tensors)
    : level_(std::make_unique<FreezingLevel>(std::move(tensors))) {}

FrozenScope::~FrozenScope() = default;

}  // namespace tapeflow::internal
