// The worker threads of kernels and of parallel devices.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_THREAD_POOL_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_THREAD_POOL_H_

#include <cstdint>
#include <utility>

#include "absl/functional/function_ref.h"
#include "tapeflow/core/threads.h"

namespace tapeflow::internal::cpu {

using RangeFunction = absl::FunctionRef<void(int64_t begin, int64_t end)>;
using TaskFunction = absl::FunctionRef<void(int index)>;

// While this lives, kernels that this thread calls do not divide their work.
// Use it in work that already fills every thread.
class SingleThreadedScope {
 public:
  SingleThreadedScope() : was_active_(std::exchange(active, true)) {}
  SingleThreadedScope(const SingleThreadedScope&) = delete;
  SingleThreadedScope& operator=(const SingleThreadedScope&) = delete;
  ~SingleThreadedScope() { active = was_active_; }

  static bool is_active() { return active; }

 private:
  static inline constinit thread_local bool active = false;
  bool was_active_;
};

// How many threads a kernel that this thread calls can count on.
inline int AvailableThreads() {
  return SingleThreadedScope::is_active() ? 1 : NumThreads();
}

// ParallelFor's general case, for count > 0.
void RunInChunks(int64_t count, int64_t grain, RangeFunction body);

// Calls `body` on chunks that cover [0, count) once, perhaps from several
// threads, and returns when all are done. Chunks begin at multiples of `grain`
// and depend only on `count`, `grain` and AvailableThreads(). A call that
// finds the pool busy runs the same chunks on its own thread.
// If `body` throws, some chunks may be skipped, and one exception is rethrown.
inline void ParallelFor(int64_t count, int64_t grain, RangeFunction body) {
  if (count <= 0) return;
  if (count <= grain) {
    body(0, count);
  } else {
    RunInChunks(count, grain, body);
  }
}

// Calls task(0) on this thread and each other task below `count` on a thread of
// its own, and returns when all are done. Unlike chunks, tasks may wait for
// each other, and calls may nest or overlap. `count` is from 1 to
// kMaxNumThreads, and `task` must not throw. If a thread cannot be started,
// this runs nothing and throws in the name of `who`.
void RunConcurrently(const char* who, int count, TaskFunction task);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_THREAD_POOL_H_
