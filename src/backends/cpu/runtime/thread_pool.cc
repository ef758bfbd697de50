#include "src/backends/cpu/runtime/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "src/backends/cpu/runtime/own_thread.h"
#include "src/backends/cpu/runtime/spin.h"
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

// Runs one job at a time. It is never destroyed, so it serves the destructors
// of statics, and exit does not wait for its workers.
class ThreadPool {
 public:
  bool is_inherited() const { return fork_depth_ != ForkDepth(); }

  // Returns false, having done nothing, if another job is running.
  bool TryRun(const Job& job, int threads) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    const int chunks = static_cast<int>(job.chunks());
    const int helpers = StartWorkers(std::min(threads, chunks) - 1);
    job_ = &job;
    unfinished_.store(chunks, std::memory_order_relaxed);
    queue_.store({.back = static_cast<uint16_t>(chunks),
                  .helpers = static_cast<uint32_t>(helpers)});
    for (int i = 0; i < helpers; ++i) Wake(*workers_[i]);

    RunUnclaimedChunks(kCaller);
    while (!SpinOnce([this] { return unfinished_.load() == 0; })) {
    }

    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  static constexpr int kCaller = -1;

  struct alignas(kCacheLine) Worker {
    std::atomic<bool> asleep = false;
    std::mutex mutex;
    std::condition_variable woken;
  };

  // Returns how many workers there are, up to `wanted`.
  int StartWorkers(int wanted) {
    try {
      for (; started_ < wanted; ++started_) {
        workers_[started_] = std::make_unique<Worker>();
        std::thread([this, index = started_] { Work(index); }).detach();
      }
    } catch (const std::exception&) {
      return started_;  // Fewer threads give the same result.
    }
    return wanted;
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
    const auto has_work = [&] { return IsOpenTo(queue_.load(), index); };
    while (true) {
      if (!SpinAWhile(has_work)) {
        // This stores the flag and then reads the queue; TryRun stores the
        // queue and then reads the flag. At least one of them sees the other.
        std::unique_lock lock(self.mutex);
        self.asleep.store(true);
        if (has_work()) self.asleep.store(false);
        self.woken.wait(lock, [&] { return !self.asleep.load(); });
      }
      RunUnclaimedChunks(index);
    }
  }

  static void Wake(Worker& worker) {
    if (!worker.asleep.load()) return;
    {
      const std::lock_guard lock(worker.mutex);
      worker.asleep.store(false);
    }
    worker.woken.notify_one();
  }

  const int fork_depth_ = ForkDepth();
  // Whoever set `busy_` owns the list of workers.
  std::atomic<bool> busy_ = false;
  int started_ = 0;
  std::array<std::unique_ptr<Worker>, kMaxNumThreads - 1> workers_;

  // One cache line carries a job to the workers and back.
  alignas(kCacheLine) std::atomic<Queue> queue_;
  std::atomic<int> unfinished_ = 0;
  std::atomic<bool> failed_ = false;
  const Job* job_ = nullptr;
  std::exception_ptr error_;
};

constinit std::atomic<ThreadPool*> current_pool = nullptr;

ThreadPool& Pool() {
  ThreadPool* pool = current_pool.load(std::memory_order_acquire);
  if (pool != nullptr && !pool->is_inherited()) return *pool;
  // A forked child has none of the workers, and may have their locks as they
  // were held, so it starts a pool of its own.
  auto fresh = std::make_unique<ThreadPool>();
  return current_pool.compare_exchange_strong(pool, fresh.get())
             ? *fresh.release()
             : *pool;
}

}  // namespace

void RunInChunks(int64_t count, int64_t grain, RangeFunction body) {
  const int threads = OwnThreadOnly::Threads();
  if (threads == 1) {
    body(0, count);
    return;
  }
  grain = std::max<int64_t>(grain, 1);
  const int64_t grains_per_chunk =
      PiecesToCover(PiecesToCover(count, grain), threads * kChunksPerThread);
  const Job job{body, count, grains_per_chunk * grain};
  if (Pool().TryRun(job, threads)) return;
  for (int64_t chunk = 0; chunk < job.chunks(); ++chunk) job.RunChunk(chunk);
}

}  // namespace tapeflow::internal::cpu
