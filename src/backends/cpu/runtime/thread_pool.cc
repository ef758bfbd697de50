#include "src/backends/cpu/runtime/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/types/span.h"
#include "src/core/fail.h"
#include "src/core/float_mode.h"
#include "src/core/fork.h"
#include "tapeflow/core/threads.h"

namespace tapeflow::internal::cpu {
namespace {

// With several chunks each, the others can make up for a thread that is late.
constexpr int64_t kChunksPerThread = 4;

int64_t PiecesToCover(int64_t x, int64_t y) { return (x - 1) / y + 1; }

struct Job {
  RangeFunction body;
  int64_t count;
  int64_t chunk_size;

  int64_t chunks() const { return PiecesToCover(count, chunk_size); }

  void RunChunk(int64_t chunk) const {
    const int64_t begin = chunk * chunk_size;
    body(begin, begin + std::min(chunk_size, count - begin));
  }
};

// Chunks [front, back) are unclaimed, and open to the first `helpers` workers.
// The caller claims from the front and workers from the back, so that from one
// job to the next a core tends to get the data that it has in its cache.
struct alignas(8) Queue {
  uint16_t front = 0;
  uint16_t back = 0;
  uint32_t helpers = 0;
};
static_assert(kChunksPerThread * kMaxNumThreads <= UINT16_MAX);
static_assert(std::atomic<Queue>::is_always_lock_free);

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

// Lets one thread wait for a condition on atomics. It spins before it sleeps.
class Waiter {
 public:
  template <class Condition>
  void WaitUntil(Condition condition) {
    using Clock = std::chrono::steady_clock;
    // Long enough to bridge the small ops between two large ones.
    constexpr std::chrono::microseconds kSpinTime{200};
    Clock::time_point deadline = Clock::now() + kSpinTime;
    while (!SpinOnce(condition)) {
      if (Clock::now() < deadline) continue;
      // This stores the flag and then reads the condition; a waker changes the
      // condition and then reads the flag. At least one of them sees the other.
      std::unique_lock lock(mutex_);
      asleep_.store(true);
      if (condition()) asleep_.store(false);
      woken_.wait(lock, [this] { return !asleep_.load(); });
      deadline = Clock::now() + kSpinTime;
    }
  }

  // Call this after making the condition true.
  void Wake() {
    if (!asleep_.load()) return;
    {
      const std::lock_guard lock(mutex_);
      asleep_.store(false);
    }
    woken_.notify_one();
  }

 private:
  std::atomic<bool> asleep_ = false;
  std::mutex mutex_;
  std::condition_variable woken_;
};

// Workers that serve one caller at a time. A pool is never destroyed, so it
// serves the destructors of statics, and exit does not wait for its workers.
class ThreadPool {
 public:
  // The pool in `slot`, which is made at its first use. A forked child has none
  // of the workers, and may have their locks as they were held, so it makes
  // another.
  static ThreadPool& In(std::atomic<ThreadPool*>& slot) {
    ThreadPool* pool = slot.load(std::memory_order_acquire);
    if (pool != nullptr && pool->fork_depth_ == ForkDepth()) return *pool;
    auto fresh = std::make_unique<ThreadPool>();
    return slot.compare_exchange_strong(pool, fresh.get()) ? *fresh.release()
                                                           : *pool;
  }

  // Pools form a list, which grows when callers find them all busy.
  ThreadPool& Next() { return In(next_); }

  // Divides the chunks among the caller and whichever workers arrive in time.
  // Returns false, having done nothing, if the pool is busy.
  bool TryRunChunks(const Job& job, int threads) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    const int chunks = static_cast<int>(job.chunks());
    int helpers = std::min(threads, chunks) - 1;
    try {
      StartWorkers(helpers);
    } catch (const std::exception&) {
      helpers = started_;  // Fewer threads give the same result.
    }
    job_ = &job;
    unfinished_.store(chunks, std::memory_order_relaxed);
    queue_.store({.back = static_cast<uint16_t>(chunks),
                  .helpers = static_cast<uint32_t>(helpers)});
    for (int i = 0; i < helpers; ++i) workers_[i]->waiter.Wake();

    RunUnclaimedChunks(kCaller);
    while (!SpinOnce([this] { return unfinished_.load() == 0; })) {
    }

    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

  // Gives task i + 1 to worker i, which is likely to have its data in cache
  // from the last call. Returns false, having done nothing, if the pool is
  // busy.
  bool TryRunTasks(const char* who, int count, TaskFunction task) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    const absl::Cleanup release = [this] {
      busy_.store(false, std::memory_order_release);
    };
    try {
      StartWorkers(count - 1);
    } catch (const std::system_error& error) {
      FailWith(ErrorCode::kResourceExhausted, who,
               "cannot start a thread: ", error.what());
    }
    const auto helpers = absl::MakeSpan(workers_).first(count - 1);
    for (const auto& worker : helpers) {
      worker->task.store(&task);
      worker->waiter.Wake();
    }
    // The workers read `task`, so even an exception must not leave before them.
    const absl::Cleanup join = [&] {
      for (const auto& worker : helpers)
        caller_.WaitUntil([&] { return worker->task.load() == nullptr; });
    };
    task(0);
    return true;
  }

 private:
  static constexpr int kCaller = -1;
  static constexpr int kCacheLine = 64;

  struct alignas(kCacheLine) Worker {
    std::atomic<const TaskFunction*> task = nullptr;  // Null once it has run.
    Waiter waiter;
  };

  void StartWorkers(int wanted) {
    for (; started_ < wanted; ++started_) {
      workers_[started_] = std::make_unique<Worker>();
      std::thread([this, index = started_] { Work(index); }).detach();
    }
  }

  static bool IsOpenTo(Queue queue, int index) {
    return queue.front < queue.back && index < static_cast<int>(queue.helpers);
  }

  void RunUnclaimedChunks(int index) {
    int finished = 0;
    Queue queue = queue_.load();
    while (IsOpenTo(queue, index)) {
      Queue rest = queue;
      const int chunk = index == kCaller ? rest.front++ : --rest.back;
      if (!queue_.compare_exchange_weak(queue, rest)) continue;
      // The job cannot end while a chunk is claimed, so only now is it read.
      try {
        if (!failed_.load(std::memory_order_relaxed)) job_->RunChunk(chunk);
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
      }
      ++finished;
      queue = rest;
    }
    if (finished > 0) unfinished_.fetch_sub(finished);
  }

  [[noreturn]] void Work(int index) {
    const DefaultFloatMode mode;
    Worker& self = *workers_[index];
    while (true) {
      self.waiter.WaitUntil([&] {
        return IsOpenTo(queue_.load(), index) || self.task.load() != nullptr;
      });
      RunUnclaimedChunks(index);
      if (const TaskFunction* task = self.task.load()) {
        (*task)(index + 1);
        self.task.store(nullptr);
        caller_.Wake();
      }
    }
  }

  const int fork_depth_ = ForkDepth();
  std::atomic<ThreadPool*> next_ = nullptr;
  // Whoever set `busy_` owns the list of workers, and may wait on `caller_`.
  std::atomic<bool> busy_ = false;
  int started_ = 0;
  std::array<std::unique_ptr<Worker>, kMaxNumThreads - 1> workers_;
  Waiter caller_;

  // One cache line carries a job to the workers and back.
  alignas(kCacheLine) std::atomic<Queue> queue_;
  std::atomic<int> unfinished_ = 0;
  std::atomic<bool> failed_ = false;
  const Job* job_ = nullptr;
  std::exception_ptr error_;
};

// The first pool of the list is kept for kernels, so that tasks which block
// never take their workers away.
ThreadPool& KernelPool() {
  static constinit std::atomic<ThreadPool*> first = nullptr;
  return ThreadPool::In(first);
}

}  // namespace

void RunInChunks(int64_t count, int64_t grain, RangeFunction body) {
  const int threads = AvailableThreads();
  if (threads == 1) {
    body(0, count);
    return;
  }
  grain = std::max<int64_t>(grain, 1);
  const int64_t grains_per_chunk =
      PiecesToCover(PiecesToCover(count, grain), threads * kChunksPerThread);
  const Job job{body, count, grains_per_chunk * grain};
  if (KernelPool().TryRunChunks(job, threads)) return;
  for (int64_t chunk = 0; chunk < job.chunks(); ++chunk) job.RunChunk(chunk);
}

void RunConcurrently(const char* who, int count, TaskFunction task) {
  if (count == 1) return task(0);
  ThreadPool* pool = &KernelPool().Next();
  while (!pool->TryRunTasks(who, count, task)) pool = &pool->Next();
}

}  // namespace tapeflow::internal::cpu
