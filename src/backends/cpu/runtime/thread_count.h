// Where the default number of threads comes from.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_THREAD_COUNT_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_THREAD_COUNT_H_

#include <string>

namespace tapeflow::internal::cpu {

// TAPEFLOW_NUM_THREADS, or else the number of cores this process may use.
int DefaultNumThreads();

// Lowers NumThreads() to `limit`, unless the user has chosen it.
void LimitDefaultNumThreads(int limit);

// The tightest CPU quota on this process's cgroups and their ancestors, in
// cores rounded up, or kMaxNumThreads. `root` is the folder that holds proc/
// and sys/.
int CgroupCoreLimit(const std::string& root);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_THREAD_COUNT_H_
