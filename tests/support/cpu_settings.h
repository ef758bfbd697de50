// Changing the process's CPU settings for the length of a scope.

#ifndef TAPEFLOW_TESTS_SUPPORT_CPU_SETTINGS_H_
#define TAPEFLOW_TESTS_SUPPORT_CPU_SETTINGS_H_

#include <string>

#include "src/backends/cpu/runtime/isa.h"
#include "tapeflow/core/threads.h"

namespace tapeflow::testing {

// Sets the number of threads.
class ScopedThreads {
 public:
  explicit ScopedThreads(int count) { SetNumThreads(count); }
  ~ScopedThreads() { SetNumThreads(before_); }

 private:
  int before_ = NumThreads();
};

// Restores the instruction set and the number of threads.
class CpuSettingsGuard {
 public:
  ~CpuSettingsGuard() { internal::cpu::UseIsa(isa_); }

 private:
  std::string isa_ = internal::cpu::Kernels().isa;
  ScopedThreads threads_{NumThreads()};
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_SUPPORT_CPU_SETTINGS_H_
