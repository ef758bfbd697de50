#include "src/core/level.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <vector>

#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/library_copy.h"
#include "src/core/nesting.h"

namespace tapeflow::internal {
namespace {

struct Slots {
  Mutex mutex;
  std::deque<LevelSlot> all;
  std::vector<LevelSlot*> unused;
  uint64_t last_serial = 0;
};

Slots& GlobalSlots() {
  return Singleton([] { return Slots(); });
}

// A new thread may get the address of one that left levels open when it ended,
// or that a fork left behind.
[[gnu::cold]] void DisownEarlierLevels(Slots& slots) {
  for (LevelSlot& slot : slots.all) {
    if (slot.thread == &thread_state) slot.thread = nullptr;
  }
  thread_state.has_opened_level = true;
}

// The open levels are counted again, since a tape that ended on another thread
// could not lower this thread's count.
[[gnu::cold]] void CheckRoomForLevel(const Slots& slots) {
  thread_state.open_levels = static_cast<int>(
      std::ranges::count_if(slots.all, [](const LevelSlot& slot) {
        return slot.serial != 0 && slot.thread == &thread_state;
      }));
  if (thread_state.open_levels < kMaxLevels) return;
  FailWith(
      ErrorCode::kResourceExhausted, "Nesting", "this thread already has ",
      kMaxLevels,
      " tapes, transforms and traces open, which is the limit. Look for "
      "tapes that are kept, or a recursion that does not end: under Trace, "
      "Cond runs both branches, so write the recursion with While");
}

}  // namespace

constinit thread_local ThreadState thread_state;

Level::Level() {
  Slots& slots = GlobalSlots();
  const std::lock_guard lock(slots.mutex);
  if (!thread_state.has_opened_level) DisownEarlierLevels(slots);
  if (thread_state.open_levels >= kMaxLevels) CheckRoomForLevel(slots);
  if (slots.unused.empty()) {
    // So that Close, which destructors call, never allocates.
    slots.unused.reserve(2 * slots.all.size() + 1);
    slots.unused.push_back(&slots.all.emplace_back());
  }
  slot_ = slots.unused.back();
  slots.unused.pop_back();
  serial_ = ++slots.last_serial;
  slot_->level = this;
  slot_->thread.store(&thread_state, std::memory_order_relaxed);
  slot_->serial.store(serial_, std::memory_order_release);
  ++thread_state.open_levels;
}

void Level::Close() {
  if (slot_ == nullptr) return;
  {
    Slots& slots = GlobalSlots();
    const std::lock_guard lock(slots.mutex);
    if (slot_->thread == &thread_state) --thread_state.open_levels;
    slot_->serial.store(0, std::memory_order_release);
    slots.unused.push_back(std::exchange(slot_, nullptr));
  }
  sources_.clear();
}

void Level::CheckThread(const char* who) const {
  if (open() && slot_->thread != &thread_state) {
    FailWith(ErrorCode::kFailedPrecondition, who,
             "this tape belongs to another thread; give each thread its own");
  }
}

void Level::ForEachOpen(absl::FunctionRef<void(const Level&)> visit) {
  if (thread_state.open_levels == 0) return;
  Slots& slots = GlobalSlots();
  const std::lock_guard lock(slots.mutex);
  for (const LevelSlot& slot : slots.all) {
    if (slot.serial != 0 && slot.thread == &thread_state) visit(*slot.level);
  }
}

void Level::AddSource(const Tensor& tensor) {
  const Tensor& root = StripTransparent(tensor);
  if (root.handle().level() != 0) return;
  if (sources_.empty()) sources_.reserve(16);
  sources_.push_back(root);
}

void LevelHandle::CheckClosed(const char* who) const {
  if (slot_->serial.load(std::memory_order_acquire) == level()) {
    FailWith(ErrorCode::kFailedPrecondition, who,
             "got a tensor that belongs to a tape or transform running on "
             "another thread. Compute with it on that thread, or pass on "
             "StopGradient of it once the transform has ended");
  }
  if (!transparent()) {
    FailWith(
        ErrorCode::kFailedPrecondition, who, "got a ", type(),
        " tensor that escaped from a ",
        kind() == HandleKind::kTraced ? "trace" : "Vmap",
        " that has ended. Return it from the function instead of storing it");
  }
}

const Tensor& StripClosed(const Tensor& tensor, const char* who) {
  CheckUsable(tensor.handle());
  const Tensor* top = &tensor;
  while (top->handle().level() != 0 &&
         As<LevelHandle>(*top).LiveLevel(who) == nullptr) {
    top = &As<LevelHandle>(*top).beneath();
  }
  return *top;
}

const Tensor& StripTransparent(const Tensor& tensor) {
  CheckUsable(tensor.handle());
  const Tensor* top = &tensor;
  while (top->handle().level() != 0 && As<LevelHandle>(*top).transparent()) {
    top = &As<LevelHandle>(*top).beneath();
  }
  return *top;
}

}  // namespace tapeflow::internal
