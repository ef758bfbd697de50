// Work that the profiler shows beside the ops, though it is not an op.

#ifndef TAPEFLOW_SRC_TRANSFORMS_PROFILED_PHASE_H_
#define TAPEFLOW_SRC_TRANSFORMS_PROFILED_PHASE_H_

#include "src/core/hooks.h"
#include "src/core/op.h"

namespace tapeflow::internal {

inline constinit const OpDef kTracingPhase = {.name = "(tracing)"};
inline constinit const OpDef kCompilingPhase = {.name = "(compiling)"};

// Gives `work()`, which a profiler that is recording takes for a call of
// `phase`.
template <class Work>
auto RunPhase(const OpDef& phase, const Work& work) {
  const OpHook profile = ProfilerHook();
  if (profile == nullptr) return work();
  decltype(work()) result;
  profile({phase, {}, {}, {}},
          [&](const OpCall& /*call*/) { result = work(); });
  return result;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_PROFILED_PHASE_H_
