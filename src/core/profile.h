// The hook by which the profiler sees each op that runs.

#ifndef TAPEFLOW_SRC_CORE_PROFILE_H_
#define TAPEFLOW_SRC_CORE_PROFILE_H_

#include <atomic>

#include "absl/functional/function_ref.h"
#include "src/core/op.h"

namespace tapeflow::internal {

extern std::atomic<bool> profiling;

inline bool Profiling() { return profiling.load(std::memory_order_relaxed); }

// Calls `run`, which sets the outputs of `call`, and notes what that cost.
// Calls nest: an op such as Scan runs others.
void RunProfiled(const OpCall& call, absl::FunctionRef<void()> run);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_PROFILE_H_
