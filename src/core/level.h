// Transforms as a stack of interpreters.
//
// Each live transform is a Level with a serial number that is never reused. Its
// handles wrap those of older levels. Apply gives an op to the newest level
// among the inputs, which unwraps them, applies the op beneath, and wraps the
// results.

#ifndef TAPEFLOW_SRC_CORE_LEVEL_H_
#define TAPEFLOW_SRC_CORE_LEVEL_H_

#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/core/op.h"
#include "src/core/scoped_value.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

class AbstractDevice;
class Level;

// What is running on this thread. Its address names the thread.
struct ThreadState {
  // The newest AmbientLevel, which sees effects even when it owns no input.
  Level* ambient = nullptr;
  // The newest running trace, which takes every op that no newer level does.
  Level* tracer = nullptr;
  int open_levels = 0;
  bool has_opened_level = false;
  // False if no open Tape watches a variable. See watched_variables.h.
  bool may_watch_variables = false;
  bool is_compiling = false;
  // The device of the innermost DeviceScope. Null stands for the host.
  AbstractDevice* device = nullptr;
};
extern constinit thread_local ThreadState thread_state;

// Lets a handle find its level, or learn that the level has ended. Slots are
// reused but never freed, so the look-up needs neither a lock nor a count.
struct LevelSlot {
  std::atomic<uint64_t> serial{0};
  std::atomic<const ThreadState*> thread{nullptr};
  Level* level = nullptr;
};

class Level {
 public:
  Level();
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  virtual ~Level() { Close(); }

  virtual void Apply(const OpCall& call) = 0;

  // From now on this level's handles are stale.
  void Close();
  bool open() const { return slot_ != nullptr; }
  uint64_t serial() const { return serial_; }
  bool Owns(const Tensor& tensor) const {
    return tensor.handle().level() == serial_;
  }
  // Throws in the name of `who` if the level is open on another thread.
  void CheckThread(const char* who) const;

  // The concrete tensors that this level differentiates or maps over. A cached
  // graph that captured one of them would bypass the transform.
  const std::vector<Tensor>& sources() const { return sources_; }
  // Whether this is a Tape, whose Watch rebinds the caller's own tensor.
  virtual bool RebindsSources() const { return false; }

  // A Tape overrides these three. See watched_variables.h.
  virtual bool WatchesVariables() const { return false; }
  // Whether `tensor` is a watched variable that lacks this level's handle.
  virtual bool NeedsHandleOn(const Tensor& /*tensor*/) const { return false; }
  // `tensor`, with that handle if it needs it.
  virtual Tensor AsWatched(const Tensor& tensor) const { return tensor; }

  // Tells a trace that its graph depends on a concrete tensor.
  virtual void NoteUse(const Tensor& /*tensor*/) {}

  // What KnownValue gives for one of this level's handles. It is undefined
  // unless the level is a trace.
  virtual Tensor Specialize(const Tensor& /*tensor*/, const char* /*who*/) {
    return {};
  }

  // Calls `visit` for each level that is open on this thread.
  static void ForEachOpen(absl::FunctionRef<void(const Level&)> visit);

 protected:
  void AddSource(const Tensor& tensor);

 private:
  friend class LevelHandle;

  uint64_t serial_ = 0;
  LevelSlot* slot_ = nullptr;
  std::vector<Tensor> sources_;
};

using ScopedLevel = ScopedValue<Level*>;

// A level that intercepts every effect, such as a random draw, for as long as
// it lives.
class AmbientLevel : public Level {
 protected:
  // While the result lives, effects go on as though this level were not there.
  ScopedLevel Hide() const {
    return {thread_state.ambient, scope_.enclosing()};
  }

  void ApplyBeneath(const OpCall& call) const {
    const ScopedLevel hidden = Hide();
    internal::Apply(call);
  }

 private:
  ScopedLevel scope_{thread_state.ambient, this};
};

class LevelHandle : public AbstractTensorHandle {
 public:
  // Undefined for a traced handle, which has no value.
  const Tensor& beneath() const { return beneath_; }

  // Whether the handle has the value of the one beneath, and so can act as that
  // once its level has closed.
  bool transparent() const {
    return kind() == HandleKind::kTaped || kind() == HandleKind::kForward;
  }

  // Null if the level has closed. Throws in the name of `who` if it belongs to
  // another thread, or has closed and the handle is not transparent.
  Level* LiveLevel(const char* who,
                   const ThreadState& state = thread_state) const {
    if (slot_->serial.load(std::memory_order_acquire) == level() &&
        slot_->thread.load(std::memory_order_relaxed) == &state) {
      return slot_->level;
    }
    CheckClosed(who);
    return nullptr;
  }

 protected:
  LevelHandle(HandleKind kind, const Level& level, const TensorType& type,
              bool assignable, Tensor&& beneath)
      : AbstractTensorHandle(kind, type, level.serial(), assignable),
        slot_(level.slot_),
        beneath_(std::move(beneath)) {}
  // A transparent handle.
  LevelHandle(HandleKind kind, const Level& level, Tensor&& beneath)
      : LevelHandle(kind, level, beneath.type(), beneath.handle().assignable(),
                    std::move(beneath)) {}

 private:
  void CheckClosed(const char* who) const;

  const LevelSlot* slot_;
  Tensor beneath_;
};

// The handle of `tensor`, which the caller knows to be a Handle.
template <class Handle>
const Handle& As(const Tensor& tensor) {
  return static_cast<const Handle&>(tensor.handle());
}

// `tensor` without the handles of closed levels on top.
const Tensor& StripClosed(const Tensor& tensor, const char* who);

// `tensor` without taped and forward handles, whether open or closed.
const Tensor& StripTransparent(const Tensor& tensor);

// Calls `visit` for each level's handle on `tensor`, the newest first.
template <class Visit>
void ForEachLevelHandle(const Tensor& tensor, Visit visit) {
  for (const Tensor* top = &tensor;
       top->defined() && top->handle().level() != 0;
       top = &As<LevelHandle>(*top).beneath())
    visit(As<LevelHandle>(*top));
}

// The concrete tensor beneath all of them. It is undefined if one is traced.
inline const Tensor& StripAllLevels(const Tensor& tensor) {
  const Tensor* root = &tensor;
  ForEachLevelHandle(tensor,
                     [&](const LevelHandle& top) { root = &top.beneath(); });
  return *root;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_LEVEL_H_
