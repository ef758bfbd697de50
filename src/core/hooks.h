// How the profiler and CheckNumerics see each op that runs. Each installs its
// hook when it starts, and takes it away when it stops.

#ifndef TAPEFLOW_SRC_CORE_HOOKS_H_
#define TAPEFLOW_SRC_CORE_HOOKS_H_

#include <atomic>

#include "absl/functional/function_ref.h"
#include "src/core/op.h"

namespace tapeflow::internal {

using OpRunner = absl::FunctionRef<void(const OpCall&)>;

// Stands in for `run(call)`. Calls nest, since an op such as Scan runs others.
using OpHook = void (*)(const OpCall& call, OpRunner run);

extern constinit std::atomic<OpHook> profiler_hook;
extern constinit std::atomic<OpHook> numerics_hook;

// Each is null while its tool is off. The profiler sees no op that is checked.
inline OpHook ProfilerHook() {
  return profiler_hook.load(std::memory_order_relaxed);
}
inline OpHook NumericsHook() {
  return numerics_hook.load(std::memory_order_relaxed);
}

inline bool CheckingNumerics() { return NumericsHook() != nullptr; }

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_HOOKS_H_
