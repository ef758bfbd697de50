#include "src/backends/cpu/runtime/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "src/backends/cpu/runtime/thread_count.h"
#include "tapeflow/base/error.h"
#include "tapeflow/core/threads.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/scratch.h"

namespace tapeflow::internal::cpu::thread_pool_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using tapeflow::testing::ScopedThreads;
using Chunks = std::vector<std::pair<int64_t, int64_t>>;

class ScopedThreadsVariable {
 public:
  explicit ScopedThreadsVariable(const char* value) {
    if (const char* old = std::getenv(kName)) saved_ = old;
    setenv(kName, value, 1);
  }
  ~ScopedThreadsVariable() {
    if (saved_) {
      setenv(kName, saved_->c_str(), 1);
    } else {
      unsetenv(kName);
    }
  }

 private:
  static constexpr const char* kName = "TAPEFLOW_NUM_THREADS";
  std::optional<std::string> saved_;
};

Chunks ChunksOf(int64_t count, int64_t grain) {
  std::mutex mutex;
  Chunks chunks;
  ParallelFor(count, grain, [&](int64_t begin, int64_t end) {
    const std::lock_guard lock(mutex);
    chunks.emplace_back(begin, end);
  });
  std::sort(chunks.begin(), chunks.end());
  return chunks;
}

// Runs `then` on `threads` threads at once. It hangs if the pool has too few.
template <class Function>
void Meet(int threads, Function then) {
  std::atomic<int> arrived = 0;
  ParallelFor(threads, 1, [&](int64_t, int64_t) {
    ++arrived;
    while (arrived < threads) std::this_thread::yield();
    then();
  });
}

TEST_CASE("ParallelFor covers the range once, in whole grains", "[threads]") {
  for (const int threads : {1, 2, 5}) {
    const ScopedThreads scoped(threads);
    for (const int64_t count : {0, 1, 7, 64, 1001}) {
      for (const int64_t grain : {1, 7, 100}) {
        CAPTURE(threads, count, grain);
        int64_t covered = 0;
        for (const auto& [begin, end] : ChunksOf(count, grain)) {
          CHECK((begin == covered && begin % grain == 0 && end > begin));
          covered = end;
        }
        CHECK(covered == count);
      }
    }
  }
}

TEST_CASE("Workers take part, even after they have gone to sleep",
          "[threads]") {
  const ScopedThreads scoped(3);
  std::atomic<int> calls = 0;
  for (int round = 0; round < 3; ++round) {
    Meet(3, [&] { ++calls; });
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  CHECK(calls == 9);
}

TEST_CASE("A nested ParallelFor gets the same chunks", "[threads]") {
  const ScopedThreads scoped(2);
  const Chunks expected = ChunksOf(1000, 3);
  std::atomic<int> matches = 0;
  Meet(2, [&] { matches += ChunksOf(1000, 3) == expected; });
  CHECK(matches == 2);
}

TEST_CASE("Several threads call ParallelFor at once", "[threads]") {
  const ScopedThreads scoped(3);
  constexpr int kRounds = 500;
  std::vector<std::vector<int>> tallies(4, std::vector<int>(100));
  std::vector<std::thread> callers;
  callers.reserve(tallies.size());
  for (std::vector<int>& tally : tallies) {
    callers.emplace_back([&tally] {
      for (int round = 0; round < kRounds; ++round) {
        ParallelFor(100, 1, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) ++tally[i];
        });
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  for (const std::vector<int>& tally : tallies) {
    CHECK(tally == std::vector<int>(100, kRounds));
  }
}

TEST_CASE("An exception reaches the caller, and the pool goes on",
          "[threads]") {
  const ScopedThreads scoped(2);
  const std::thread::id caller = std::this_thread::get_id();
  const auto throw_on_worker = [&] {
    if (std::this_thread::get_id() != caller)
      throw std::runtime_error("worker");
  };
  CHECK_THROWS_WITH(Meet(2, throw_on_worker), "worker");
  CHECK_THROWS_WITH(Meet(2, [] { throw std::runtime_error("both"); }), "both");
  CHECK(ChunksOf(2, 1) == Chunks{{0, 1}, {1, 2}});
}

TEST_CASE("Tasks run all at once, however calls nest", "[threads]") {
  const ScopedThreads scoped(2);
  const std::thread::id caller = std::this_thread::get_id();
  for (int round = 0; round < 2; ++round) {
    std::atomic<int> arrived = 0;
    std::atomic<int> on_caller = 0;
    RunConcurrently("outer", 2, [&](int i) {
      RunConcurrently("inner", 3, [&](int j) {
        if (std::this_thread::get_id() == caller) on_caller += 1 + i + j;
        if (i == 1 && j == 2) {
          Meet(2, [] {});  // Waiting tasks leave kernels their workers.
          std::this_thread::sleep_for(std::chrono::milliseconds(5));
        }
        for (++arrived; arrived < 6;) std::this_thread::yield();
      });
    });
    CHECK(arrived == 6);
    CHECK(on_caller == 1);
  }
}

// ThreadSanitizer and qemu cannot start threads in the child of a threaded
// process; "~[fork]" leaves this out.
TEST_CASE("A forked child gets workers of its own", "[threads][fork]") {
  const ScopedThreads scoped(2);
  Meet(2, [] {});
  RunConcurrently("parent", 2, [](int) {});
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // A hang must not outlive the tests.
    Meet(2, [] {});
    RunConcurrently("child", 2, [](int) {});
    _exit(0);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

TEST_CASE("SetNumThreads refuses a count out of range", "[threads]") {
  const ScopedThreads scoped(3);
  for (const int count : {0, -1, kMaxNumThreads + 1}) {
    CHECK_THROWS_AS(SetNumThreads(count), Error);
  }
  CHECK(NumThreads() == 3);
}

TEST_CASE("TAPEFLOW_NUM_THREADS sets the default", "[threads]") {
  const ScopedThreadsVariable valid("37");
  CHECK(DefaultNumThreads() == 37);
  for (const char* text : {"0", "-2", "two", "2x", "1.5", "99999999999"}) {
    const ScopedThreadsVariable invalid(text);
    CHECK_THROWS_WITH(
        DefaultNumThreads(),
        ContainsSubstring("TAPEFLOW_NUM_THREADS") && ContainsSubstring(text));
  }
}

TEST_CASE("The tightest cgroup quota limits the cores", "[threads]") {
  namespace fs = std::filesystem;
  const tapeflow::testing::Scratch scratch;
  const std::string& root = scratch.folder();
  const auto write = [&](const char* name, const char* text) {
    const fs::path path = fs::path(root) / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text;
  };
  CHECK(CgroupCoreLimit(root) == kMaxNumThreads);

  write("proc/self/cgroup", "0::/outer/inner\n");
  write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
  CHECK(CgroupCoreLimit(root) == kMaxNumThreads);
  write("sys/fs/cgroup/outer/cpu.max", "250000 100000\n");
  CHECK(CgroupCoreLimit(root) == 3);

  write("proc/self/cgroup", "3:cpuset:/outer\n2:cpu,cpuacct:/job\n");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1\n");
  CHECK(CgroupCoreLimit(root) == kMaxNumThreads);
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "500000\n");
  CHECK(CgroupCoreLimit(root) == 5);
}

}  // namespace
}  // namespace tapeflow::internal::cpu::thread_pool_test
