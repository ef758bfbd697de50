// Each measurement has a process of its own, so that none sees what another
// left in memory. Times are CPU times, and memory is the peak resident size
// less that after the library has started.

#include "bench/stress.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>

namespace tapeflow::bench {
namespace {

struct Cost {
  double first_call_s = 0;
  // A mean, since a virtual machine's CPU clock can stand still for a step.
  double step_s = 0;
  double early_mb = 0;  // After a tenth of the run.
  double late_mb = 0;
  int steps = 0;
};

Cost MeasureCost(const Workload& workload, Mode mode, Scale scale,
                 double seconds) {
  SetSeed(0);
  Trace(Grad([](const Tensor& x) { return x * x; }))(Scalar(1.0));
  const double idle_mb = PeakMegabytes();
  const Step step = workload.make(mode, scale).step;
  Cost cost = {.first_call_s = CpuSecondsOf(step)};
  const auto megabytes_after = [&](double budget) {
    while (budget > 0) {
      const double time = CpuSecondsOf(step);
      cost.step_s += time;
      budget -= time;
      ++cost.steps;
    }
    return PeakMegabytes() - idle_mb;
  };
  cost.early_mb = megabytes_after(0.1 * seconds);
  cost.late_mb = megabytes_after(0.9 * seconds);
  cost.step_s /= cost.steps;
  return cost;
}

Cost MeasureInChild(const Workload& workload, Mode mode, Scale scale,
                    double seconds) {
  int ends[2];
  if (pipe(ends) != 0) throw std::runtime_error("cannot make a pipe");
  std::fflush(stdout);
  Cost cost;
  constexpr ssize_t kBytes = sizeof(cost);
  const pid_t child = fork();
  if (child == 0) {
    try {
      cost = MeasureCost(workload, mode, scale, seconds);
      _exit(write(ends[1], &cost, kBytes) == kBytes ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      _exit(1);
    }
  }
  close(ends[1]);
  const bool answered = read(ends[0], &cost, kBytes) == kBytes;
  close(ends[0]);
  if (child > 0) waitpid(child, nullptr, 0);
  if (!answered)
    throw std::runtime_error(std::string("cannot measure ") + workload.name);
  return cost;
}

}  // namespace

void Stress(const std::vector<Workload>& workloads, Scale scale,
            double seconds) {
  std::printf("%-19s %-32s%s\n", "", "   ratios at ten times the work",
              "    a long run at its own size");
  std::printf("%-12s %-6s %9s %10s %10s %9s %10s %9s\n", "workload", "mode",
              "step", "first call", "memory", "steps", "early MB", "late MB");
  for (const Workload& workload : workloads) {
    for (const Mode mode : {Mode::kEager, Mode::kTraced}) {
      const Cost one = MeasureInChild(workload, mode, scale, seconds);
      const Cost ten = MeasureInChild(
          workload, mode, {.percent = scale.percent, .work = 10}, seconds / 2);
      std::printf("%-12s %-6s %9.1f %10.1f %10.1f %9d %10.2f %9.2f\n",
                  workload.name, mode == Mode::kEager ? "eager" : "traced",
                  ten.step_s / one.step_s, ten.first_call_s / one.first_call_s,
                  ten.late_mb / one.late_mb, one.steps, one.early_mb,
                  one.late_mb);
    }
  }
}

}  // namespace tapeflow::bench
