// The benchmark workloads. Each is one whole step, written in the public
// interface: forward, backward, and the optimizer if it has one.

#ifndef TAPEFLOW_BENCH_WORKLOADS_WORKLOADS_H_
#define TAPEFLOW_BENCH_WORKLOADS_WORKLOADS_H_

#include <tapeflow/tapeflow.h>

#include <algorithm>
#include <cstdint>

#include "bench/step_timer.h"

namespace tapeflow::bench {

// Scales a workload's main sizes.
struct Scale {
  int percent = 100;
  int work = 1;

  int64_t operator()(int64_t size) const {
    return std::max<int64_t>(1, size * percent / 100);
  }
  // For the one size, such as the batch, to which the work is proportional.
  int64_t Work(int64_t size) const { return (*this)(size)*work; }
};

Step ChainStep(Mode mode, Scale scale);
Step SmallMlpStep(Mode mode, Scale scale);
Step MlpStep(Mode mode, Scale scale);
Step TransformerStep(Mode mode, Scale scale);
Step CnnStep(Mode mode, Scale scale);
Step LstmStep(Mode mode, Scale scale);
Step MonteCarloStep(Mode mode, Scale scale);
Step PinnStep(Mode mode, Scale scale);

struct Workload {
  const char* name;
  Step (*make_step)(Mode, Scale);
};

inline constexpr Workload kWorkloads[] = {
    {"chain", ChainStep},
    {"small_mlp", SmallMlpStep},
    {"mlp", MlpStep},
    {"cnn", CnnStep},
    {"transformer", TransformerStep},
    {"lstm", LstmStep},
    {"monte_carlo", MonteCarloStep},
    {"pinn", PinnStep},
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
