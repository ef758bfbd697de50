// Stops work on other threads once its result is no longer wanted.

#ifndef TAPEFLOW_SRC_CORE_CANCELLATION_H_
#define TAPEFLOW_SRC_CORE_CANCELLATION_H_

#include <atomic>

#include "src/core/fail.h"
#include "src/core/scoped_value.h"

namespace tapeflow::internal {

// Whatever may run or wait for long calls ThrowIfCancelled now and then.
class Cancellation {
 public:
  // The new one also counts as cancelled once the one that is now in force on
  // this thread is.
  Cancellation() = default;
  Cancellation(const Cancellation&) = delete;
  Cancellation& operator=(const Cancellation&) = delete;

  void Cancel() { cancelled_.store(true, std::memory_order_relaxed); }

  // Whether this thread's work is no longer wanted.
  static bool Requested() {
    for (const Cancellation* c = current; c != nullptr; c = c->enclosing_) {
      if (c->cancelled_.load(std::memory_order_relaxed)) return true;
    }
    return false;
  }

  // Puts a cancellation in force on this thread.
  struct Scope : ScopedValue<const Cancellation*> {
    explicit Scope(const Cancellation& cancellation)
        : ScopedValue(current, &cancellation) {}
  };

 private:
  static inline constinit thread_local const Cancellation* current = nullptr;

  const Cancellation* enclosing_ = current;
  std::atomic<bool> cancelled_ = false;
};

inline void ThrowIfCancelled(const char* who) {
  if (Cancellation::Requested())
    FailWith(ErrorCode::kCancelled, who, "was cancelled");
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_CANCELLATION_H_
