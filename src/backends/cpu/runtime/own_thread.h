// Lets work that already fills every thread tell the kernels that it calls not
// to cut theirs into shares, which would only run one after another.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_OWN_THREAD_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_OWN_THREAD_H_

#include <utility>

#include "tapeflow/core/threads.h"

namespace tapeflow::internal::cpu {

class OwnThreadOnly {
 public:
  OwnThreadOnly() : was_active_(std::exchange(is_active, true)) {}
  OwnThreadOnly(const OwnThreadOnly&) = delete;
  OwnThreadOnly& operator=(const OwnThreadOnly&) = delete;
  ~OwnThreadOnly() { is_active = was_active_; }

  // The threads that a kernel on this one can count on.
  static int Threads() { return is_active ? 1 : NumThreads(); }

 private:
  static inline constinit thread_local bool is_active = false;
  bool was_active_;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_OWN_THREAD_H_
