#include "src/device/executor.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <map>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "src/core/cancellation.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/hooks.h"
#include "src/core/origin.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kUnreadPrefix = "an error was never read: ";

void PrintUnread(const Error& error) {
  std::fprintf(stderr, "tapeflow: %s%s\n", kUnreadPrefix, error.what());
}

// The errors that nobody has read. Each is noted with its process, so that a
// forked child does not report its parent's.
class UnreadErrors {
 public:
  static UnreadErrors& Get() {
    return Singleton([] { return UnreadErrors(); });
  }

  void Add(const Error& error) {
    const std::lock_guard lock(mutex_);
    fork_depths_[&error] = ForkDepth();
  }

  // Gives whether it was this process's, and unread.
  bool Remove(const Error& error) {
    const std::lock_guard lock(mutex_);
    const auto entry = fork_depths_.extract(&error);
    return !entry.empty() && entry.mapped() == ForkDepth();
  }

  void PrintAll() {
    const std::lock_guard lock(mutex_);
    for (const auto& [error, depth] : std::exchange(fork_depths_, {})) {
      if (depth == ForkDepth()) PrintUnread(*error);
    }
  }

 private:
  Mutex mutex_;
  std::map<const Error*, int> fork_depths_;
};

// Reports the errors of devices that exit does not destroy. It runs after the
// destructors of statics, when a handler of warnings may no longer work.
[[gnu::destructor]] void PrintUnreadAtExit() { UnreadErrors::Get().PrintAll(); }

}  // namespace

// The error of an op whose call has already returned. If nobody has had it
// thrown by the time that it or the program ends, it becomes a warning.
class AsyncError {
 public:
  AsyncError(Error error, std::shared_ptr<const PlacementPolicy> policy)
      : error_(std::move(error)), policy_(std::move(policy)) {
    UnreadErrors::Get().Add(error_);
  }
  AsyncError(const AsyncError&) = delete;
  AsyncError& operator=(const AsyncError&) = delete;
  ~AsyncError() {
    try {
      if (UnreadErrors::Get().Remove(error_))
        policy_->Report(Text(kUnreadPrefix, error_.what()));
    } catch (...) {
      PrintUnread(error_);
    }
  }

  [[noreturn]] void Throw() const {
    UnreadErrors::Get().Remove(error_);
    throw Error(error_);
  }

 private:
  const Error error_;
  const std::shared_ptr<const PlacementPolicy> policy_;
};

const Tensor& FutureTensor::Get() const {
  if (error != nullptr) error->Throw();
  return value;
}

class Executor::Queue : public std::enable_shared_from_this<Queue> {
 public:
  using Lock = std::unique_lock<std::mutex>;

  struct Task {
    void Run() const {
      std::vector<Tensor> values(results.size());
      work(absl::MakeSpan(values));
      for (size_t i = 0; i < values.size(); ++i)
        results[i]->value = std::move(values[i]);
    }

    uint64_t ticket = 0;
    const char* what = "";
    Work work = nullptr;
    std::vector<std::shared_ptr<FutureTensor>> results = {};
    SharedOrigin origin = nullptr;
  };

  Queue(const AbstractDevice& device, size_t limit)
      : device_(device.name()), policy_(device.policy()), limit_(limit) {}

  static bool InTask() { return serving != nullptr; }

  void Push(Task task) {
    Lock lock = Enter();
    while (tasks_.size() >= limit_) Pause(lock, task.what);
    if (!thread_.joinable()) Start(task.what);
    task.ticket = ++last_ticket;
    for (const auto& result : task.results) result->ticket = task.ticket;
    tasks_.push_back(std::move(task));
    has_work_.notify_one();
  }

  void Await(const FutureTensor& future) {
    Lock lock = Enter();
    if (WaitFor(lock, future.ticket)) return;
    FailWith(ErrorCode::kFailedPrecondition, device_,
             "a kernel needs a tensor that is queued behind it; pass the "
             "tensor to the op as an input");
  }

  // The next two return the error, if any, so that the caller drops it after
  // the lock is released.
  SharedAsyncError Wait() {
    Lock lock = Enter();
    WaitFor(lock, last_ticket);
    return error_;
  }

  SharedAsyncError TakeError() {
    Lock lock = Enter();
    WaitFor(lock, last_ticket);
    return std::exchange(error_, nullptr);
  }

  void Stop() {
    // A forked child has no such thread to join. That thread's reference keeps
    // the queue alive for ever.
    if (process_.is_inherited() || !thread_.joinable()) return;
    Lock lock(mutex_);
    stopping_ = true;
    has_work_.notify_one();
    if (serving != this)
      progressed_.wait_for(lock, kTimeToFinish, [&] { return tasks_.empty(); });
    is_cancelled_ = true;
    if (cancellation_) cancellation_->Cancel();
    lock.unlock();
    serving == this ? thread_.detach() : thread_.join();
  }

 private:
  static constexpr std::chrono::seconds kTimeToFinish{2};

  Lock Enter() {
    process_.Check(device_, "this asynchronous device");
    return Lock(mutex_);
  }

  void Start(const char* what) {
    try {
      thread_ = std::thread([self = shared_from_this()] { self->Serve(); });
    } catch (const std::system_error& error) {
      FailWith(ErrorCode::kResourceExhausted, what,
               "cannot start a thread for ", device_, ": ", error.what());
    }
  }

  // Nothing signals a cancellation, so waits wake now and then to look.
  void Pause(Lock& lock, const char* who) {
    ThrowIfCancelled(who);
    progressed_.wait_for(lock, std::chrono::milliseconds(10));
  }

  // Waits for the tasks up to `ticket`, or gives false if they may be waiting
  // for the caller. Among tasks that wait for each other in a ring, the oldest
  // waits for a newer one that is itself waiting. It came first in the program,
  // so it is the one to go on.
  bool WaitFor(Lock& lock, uint64_t ticket) {
    struct Waiting {
      Waiting() { Mark(true); }
      ~Waiting() { Mark(false); }
      static void Mark(bool waiting) {
        if (InTask()) serving->waiting_ = waiting;
      }
    };
    std::optional<Waiting> waiting;
    while (!tasks_.empty() && tasks_.front().ticket <= ticket) {
      if (serving == this) return false;
      if (InTask() && waiting_ && tasks_.front().ticket > serving->running_)
        return false;
      if (!waiting) waiting.emplace();
      Pause(lock, device_.c_str());
    }
    return true;
  }

  void Serve() {
    serving = this;
    Lock lock(mutex_);
    // Made here, so that it is tied to no other thread's cancellation.
    const Cancellation::Scope scope(cancellation_.emplace());
    if (is_cancelled_) cancellation_->Cancel();
    while (true) {
      has_work_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
      if (tasks_.empty()) return;
      SharedAsyncError error = error_;
      running_ = tasks_.front().ticket;
      {
        // Its ticket stays in the queue until all that it holds is released.
        // That is done without the lock, since it may run any destructor.
        const Task task = std::exchange(tasks_.front(), {.ticket = running_});
        lock.unlock();
        if (error == nullptr) error = Attempt(task);
        for (const auto& result : task.results) result->error = error;
      }
      lock.lock();
      if (error != nullptr) error_ = std::move(error);
      tasks_.pop_front();
      progressed_.notify_all();
    }
  }

  SharedAsyncError Attempt(const Task& task) const {
    const auto failure = [&](ErrorCode code, const char* why) {
      return std::make_shared<const AsyncError>(
          Error(code, Text(task.what, ": failed asynchronously on ", device_,
                           ": ", why)),
          policy_);
    };
    try {
      const ScopedOrigin origin(task.origin);
      task.Run();
      return nullptr;
    } catch (const Error& error) {
      return failure(error.code(), error.what());
    } catch (const std::bad_alloc&) {
      return failure(ErrorCode::kResourceExhausted, "out of memory");
    } catch (const std::exception& error) {
      return failure(ErrorCode::kInternal, error.what());
    } catch (...) {
      return failure(ErrorCode::kInternal, "an exception of unknown type");
    }
  }

  static inline constinit std::atomic<uint64_t> last_ticket = 0;
  // The queue whose thread this is.
  static inline constinit thread_local Queue* serving = nullptr;

  const std::string device_;
  const std::shared_ptr<const PlacementPolicy> policy_;
  const size_t limit_;
  ProcessAffinity process_;
  // The ticket of the running task, for its own thread to read.
  uint64_t running_ = 0;
  // Whether that task is waiting for another queue.
  std::atomic<bool> waiting_ = false;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable progressed_;
  std::deque<Task> tasks_;  // The running one first.
  SharedAsyncError error_;
  std::optional<Cancellation> cancellation_;
  bool stopping_ = false;
  bool is_cancelled_ = false;
  std::thread thread_;
};

Executor::Executor(const AbstractDevice& device, int max_in_flight)
    : queue_(std::make_shared<Queue>(device, max_in_flight)) {}

Executor::~Executor() { queue_->Stop(); }

std::vector<SharedFuture> Executor::Submit(const char* what,
                                           absl::Span<const SharedFuture> needs,
                                           size_t num_results, Work work) {
  std::vector<std::shared_ptr<FutureTensor>> results(num_results);
  for (auto& result : results) result = std::make_shared<FutureTensor>();
  if (Queue::InTask()) {
    Synchronize();
    for (const SharedFuture& need : needs) Await(*need);
    Queue::Task{.work = std::move(work), .results = results}.Run();
  } else {
    queue_->Push({.what = what,
                  .work = std::move(work),
                  .results = results,
                  .origin = CheckingNumerics() ? CurrentOrigin() : nullptr});
  }
  return {results.begin(), results.end()};
}

const Tensor& Executor::Await(const FutureTensor& future) {
  queue_->Await(future);
  return future.Get();
}

void Executor::Wait() { queue_->Wait(); }

void Executor::Synchronize() {
  if (const SharedAsyncError error = queue_->Wait()) error->Throw();
}

void Executor::ClearError() { queue_->TakeError(); }

}  // namespace tapeflow::internal
