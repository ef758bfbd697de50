#include "src/distributed/parallel/fan_out.h"

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "src/backends/cpu/runtime/spin.h"
#include "src/core/fail.h"
#include "src/core/fork.h"

namespace tapeflow::internal {
namespace {

using FanTask = absl::FunctionRef<void(int)>;

// A thread that runs one task at a time for whoever has borrowed it. It belongs
// to no device and never ends, so no destructor has to join it.
class alignas(cpu::kCacheLine) LentThread {
 public:
  void Start(const FanTask& task, int index) {
    task_ = &task;
    index_ = index;
    SetBusy(true);
  }

  void Finish() { AwaitBusy(false); }

  [[noreturn]] void Serve() {
    while (true) {
      AwaitBusy(true);
      (*task_)(index_);
      SetBusy(false);
    }
  }

  LentThread* next_idle = nullptr;

 private:
  // This stores the flag and then reads the count; AwaitBusy raises the count
  // and then reads the flag. At least one of them sees the other.
  void SetBusy(bool busy) {
    busy_.store(busy);
    if (sleepers_.load() == 0) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  void AwaitBusy(bool busy) {
    const auto arrived = [&] { return busy_.load() == busy; };
    if (cpu::SpinAWhile(arrived)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, arrived);
    --sleepers_;
  }

  std::atomic<bool> busy_ = false;
  std::atomic<int> sleepers_ = 0;
  const FanTask* task_ = nullptr;
  int index_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// A stack, so that a component gets the thread that has its data in cache.
class IdleThreads {
 public:
  static IdleThreads& Get() {
    return Singleton([] { return IdleThreads(); });
  }

  LentThread* Borrow() {
    {
      const std::lock_guard lock(mutex_);
      // A forked child has none of its parent's threads.
      if (std::exchange(fork_depth_, ForkDepth()) != ForkDepth())
        top_ = nullptr;
      if (top_ != nullptr) return std::exchange(top_, top_->next_idle);
    }
    auto fresh = std::make_unique<LentThread>();
    try {
      std::thread(&LentThread::Serve, fresh.get()).detach();
    } catch (const std::system_error& error) {
      FailWith(ErrorCode::kResourceExhausted, "ParallelDevice",
               "cannot start a thread: ", error.what());
    }
    return fresh.release();
  }

  void Return(LentThread* thread) {
    const std::lock_guard lock(mutex_);
    thread->next_idle = std::exchange(top_, thread);
  }

 private:
  Mutex mutex_;
  int fork_depth_ = 0;
  LentThread* top_ = nullptr;
};

struct BorrowedThreads {
  ~BorrowedThreads() {
    for (; !threads.empty(); threads.pop_back()) {
      threads.back()->Finish();
      IdleThreads::Get().Return(threads.back());
    }
  }

  absl::InlinedVector<LentThread*, 8> threads;
};

}  // namespace

void FanOut(int count, FanTask task) {
  BorrowedThreads borrowed;
  for (int i = 1; i < count; ++i)
    borrowed.threads.push_back(IdleThreads::Get().Borrow());
  for (int i = 1; i < count; ++i) borrowed.threads[i - 1]->Start(task, i);
  task(0);
}

}  // namespace tapeflow::internal
