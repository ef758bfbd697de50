#include "src/backends/cpu/runtime/thread_count.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <locale>
#include <string>
#include <system_error>
#include <thread>

#include "tapeflow/base/error.h"
#include "tapeflow/core/threads.h"

namespace tapeflow {
namespace {

constinit std::atomic<int> num_threads = 0;  // Zero until it is chosen.
constinit std::atomic<bool> num_threads_was_set = false;

bool IsValidCount(int count) { return count >= 1 && count <= kMaxNumThreads; }

Error InvalidCount(const std::string& asker, const std::string& got) {
  return {ErrorCode::kInvalidArgument,
          asker + ": got " + got + "; expected a whole number from 1 to " +
              std::to_string(kMaxNumThreads)};
}

int CoresInAffinityMask() {
#if defined(__linux__)
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

// In the program's locale, a space might be taken to group digits.
std::ifstream OpenNumbers(const std::string& path) {
  std::ifstream file;
  file.imbue(std::locale::classic());
  file.open(path);
  return file;
}

// Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. With
// no limit the quota is "max" or -1.
int CoreLimitOfGroup(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(OpenNumbers(folder + "/cpu.max") >> quota >> period)) {
    OpenNumbers(folder + "/cpu.cfs_quota_us") >> quota;
    OpenNumbers(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kMaxNumThreads;
  return static_cast<int>(
      std::min<int64_t>((quota - 1) / period + 1, kMaxNumThreads));
}

}  // namespace

namespace internal::cpu {

int CgroupCoreLimit(const std::string& root) {
  int limit = kMaxNumThreads;
  // Each line is ID:CONTROLLERS:PATH, with no controllers in version 2.
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') &&
         std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    std::string mount = root + "/sys/fs/cgroup";
    if (!controllers.empty()) {
      if ((',' + controllers + ',').find(",cpu,") == std::string::npos)
        continue;
      mount += "/cpu";
    }
    // In a container the mount itself may be the process's group.
    limit = std::min(limit, CoreLimitOfGroup(mount));
    for (; path.starts_with('/'); path.resize(path.rfind('/'))) {
      limit = std::min(limit, CoreLimitOfGroup(mount + path));
    }
  }
  return limit;
}

int DefaultNumThreads() {
  const char* variable = std::getenv("TAPEFLOW_NUM_THREADS");
  const std::string text = variable != nullptr ? variable : "";
  if (text.empty()) {
    return std::clamp(CoresInAffinityMask(), 1, CgroupCoreLimit(""));
  }
  int count = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, count);
  if (error != std::errc() || stop != end || !IsValidCount(count)) {
    throw InvalidCount("TAPEFLOW_NUM_THREADS", '"' + text + '"');
  }
  return count;
}

void LimitDefaultNumThreads(int limit) {
  const char* variable = std::getenv("TAPEFLOW_NUM_THREADS");
  if (num_threads_was_set || (variable != nullptr && *variable != '\0')) return;
  num_threads.store(std::min(NumThreads(), limit), std::memory_order_relaxed);
}

}  // namespace internal::cpu

void SetNumThreads(int count) {
  if (!IsValidCount(count)) {
    throw InvalidCount("SetNumThreads", std::to_string(count));
  }
  num_threads_was_set = true;
  num_threads.store(count, std::memory_order_relaxed);
}

int NumThreads() {
  int count = num_threads.load(std::memory_order_relaxed);
  if (count != 0) return count;
  const int fallback = internal::cpu::DefaultNumThreads();
  return num_threads.compare_exchange_strong(count, fallback) ? fallback
                                                              : count;
}

}  // namespace tapeflow
