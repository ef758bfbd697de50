#include "tapeflow/core/handle.h"

#include <atomic>

#include "src/core/level.h"

namespace tapeflow::internal {

// Tracing rebinds copies of its own, which say nothing of the user's tensors.
void AbstractTensorHandle::NoteRebinding() const noexcept {
  if (thread_state.tracer == nullptr)
    rebindings_.fetch_add(2, std::memory_order_relaxed);
}

}  // namespace tapeflow::internal
