// Waiting for another thread without the cost of going to sleep.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_SPIN_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_SPIN_H_

#include <chrono>
#include <thread>

namespace tapeflow::internal::cpu {

inline constexpr int kCacheLine = 64;

// Polls for a few microseconds, then offers the core to any thread that waits
// for it, which may be the one that will make `condition` true.
template <class Condition>
bool SpinOnce(Condition condition) {
  constexpr int kPausesPerYield = 128;
  for (int i = 0; i < kPausesPerYield; ++i) {
    if (condition()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  std::this_thread::yield();
  return false;
}

// Gives false if it is time to sleep instead.
template <class Condition>
bool SpinAWhile(Condition condition) {
  using Clock = std::chrono::steady_clock;
  // Long enough to bridge the small ops between two large ones.
  constexpr std::chrono::microseconds kSpinTime{200};
  const Clock::time_point bedtime = Clock::now() + kSpinTime;
  while (!SpinOnce(condition)) {
    if (Clock::now() >= bedtime) return false;
  }
  return true;
}

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_SPIN_H_
