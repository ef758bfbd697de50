#ifndef TAPEFLOW_BENCH_STRESS_H_
#define TAPEFLOW_BENCH_STRESS_H_

#include <vector>

#include "bench/task.h"

namespace tapeflow::bench {

// Prints a table with a row for each workload, eager and traced: how time and
// memory grow at ten times the work, and the memory early and late in a run of
// `seconds`.
void Stress(const std::vector<Workload>& workloads, Scale scale,
            double seconds);

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_STRESS_H_
