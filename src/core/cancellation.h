// Stops work on other threads once its result is no longer wanted.

#ifndef TAPEFLOW_SRC_CORE_CANCELLATION_H_
#define TAPEFLOW_SRC_CORE_CANCELLATION_H_

#include <atomic>
#include <utility>

#include "src/core/fail.h"

namespace tapeflow::internal {

// Whatever may run or wait for long calls ThrowIfCancelled now and then.
class Cancellation {
 public:
  // It is also cancelled with the one that is in force on this thread.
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

  // Puts one in force on this thread.
  class Scope {
   public:
    explicit Scope(const Cancellation& cancellation)
        : before_(std::exchange(current, &cancellation)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { current = before_; }

   private:
    const Cancellation* before_;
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
