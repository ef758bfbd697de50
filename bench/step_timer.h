// Times one step of a workload. It needs only the standard library, so that a
// peer written in C++ is timed by the same code.

#ifndef TAPEFLOW_BENCH_STEP_TIMER_H_
#define TAPEFLOW_BENCH_STEP_TIMER_H_

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace tapeflow::bench {

using Step = std::function<void()>;

struct StepTimes {
  double median_us;
  double first_call_s;
};

inline double SecondsOf(const Step& step) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  step();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// The processor time of all threads, which leaves out other programs' turns.
inline double CpuSecondsOf(const Step& step) {
  const auto now = [] {
    timespec time = {};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) +
           1e-9 * static_cast<double>(time.tv_nsec);
  };
  const double start = now();
  step();
  return now() - start;
}

inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Over a fixed number of calls, after a fifth as many to warm up.
inline double MedianMicroseconds(const Step& step, int calls) {
  for (int i = 0; i <= calls / 5; ++i) step();
  std::vector<double> times(calls);
  for (double& time : times) time = SecondsOf(step);
  return 1e6 * Median(std::move(times));
}

// Times the first call, warms up for a fifth of `seconds`, and then times calls
// for `seconds`.
inline StepTimes TimeStep(const Step& step, double seconds,
                          double (*seconds_of)(const Step&) = SecondsOf) {
  const auto median_over = [&](double budget) {
    constexpr size_t kMinCalls = 3;
    std::vector<double> times;
    while (budget > 0 || times.size() < kMinCalls) {
      times.push_back(seconds_of(step));
      budget -= times.back();
    }
    return Median(std::move(times));
  };
  const double first_call_s = seconds_of(step);
  median_over(seconds / 5);
  return {.median_us = 1e6 * median_over(seconds),
          .first_call_s = first_call_s};
}

// The most resident memory that this process has had, or 0 if that is unknown.
inline double PeakMegabytes() {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024 / 1e6;
}

inline void PrintJsonLine(const std::string& workload, const std::string& mode,
                          int threads, const StepTimes& times) {
  std::printf(R"({"workload": "%s", "mode": "%s", "threads": %d, )"
              R"("median_us": %.3f, "first_call_s": %.6f, "peak_mb": %.1f})"
              "\n",
              workload.c_str(), mode.c_str(), threads, times.median_us,
              times.first_call_s, PeakMegabytes());
  std::fflush(stdout);
}

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_STEP_TIMER_H_
