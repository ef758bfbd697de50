// The benchmark workloads. Each is one whole step, written in the public
// interface: forward, backward, and the optimizer if it has one.

#ifndef TAPEFLOW_BENCH_WORKLOADS_WORKLOADS_H_
#define TAPEFLOW_BENCH_WORKLOADS_WORKLOADS_H_

#include <tapeflow/tapeflow.h>

#include "bench/step_timer.h"

namespace tapeflow::bench {

Step ChainStep(Mode mode);
Step SmallMlpStep(Mode mode);
Step MlpStep(Mode mode);

struct Workload {
  const char* name;
  Step (*make_step)(Mode);
};

inline constexpr Workload kWorkloads[] = {
    {"chain", ChainStep},
    {"small_mlp", SmallMlpStep},
    {"mlp", MlpStep},
};

// Calls `function(arguments...)`, eagerly or traced. Data must come as
// arguments: what a traced function captures is constant and could be folded.
template <typename Function, typename... Arguments>
Step MakeStep(Mode mode, const Function& function,
              const Arguments&... arguments) {
  if (mode == Mode::kEager) return [=] { function(arguments...); };
  return [=, traced = Trace(function)] { traced(arguments...); };
}

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_WORKLOADS_WORKLOADS_H_
