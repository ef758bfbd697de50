// Lets a forked child use the library, whatever other threads were doing.
//
// A child has only the thread that forked. Anything that another thread had
// locked or half written would stay so for ever. So all shared state is behind
// one of the tools here, and never behind a bare std::mutex or a function's
// static, whose initialisation takes a lock too.

#ifndef TAPEFLOW_SRC_CORE_FORK_H_
#define TAPEFLOW_SRC_CORE_FORK_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <new>
#include <string_view>
#include <utility>

namespace tapeflow::internal {

// How many forks lie between the program's start and this process.
int ForkDepth();

// Between these two, a fork on any other thread waits. Pairs may nest.
void HoldOffFork() noexcept;
void AllowFork() noexcept;

class ForkGuard {
 public:
  ForkGuard() { HoldOffFork(); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() { AllowFork(); }
};

// A fork waits until no other thread holds one, so a child finds it unlocked
// and its data whole. Do not hold it while waiting for anything outside the
// library, such as a user's function or the network.
class Mutex {
 public:
  void lock() {
    HoldOffFork();
    mutex_.lock();
  }
  bool try_lock() {
    HoldOffFork();
    if (mutex_.try_lock()) return true;
    AllowFork();
    return false;
  }
  void unlock() {
    mutex_.unlock();
    AllowFork();
  }

 private:
  std::mutex mutex_;
};

// A recursive mutex for work of any length. A fork does not wait for it, and a
// child finds it unlocked.
class RobustMutex {
 public:
  void lock() {
    if (depth_.load(std::memory_order_acquire) != ForkDepth()) Recover();
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

  // Whether a fork interrupted the work of an earlier holder. Call it with the
  // mutex locked.
  bool was_abandoned() const { return was_abandoned_; }

 private:
  void Recover();

  std::recursive_mutex mutex_;
  std::atomic<int> depth_ = ForkDepth();
  bool was_abandoned_ = false;
};

// A lazy static: the object that the lambda `make` gave at the first call. It
// is never destroyed, so the destructors of statics may use it.
template <class Make>
auto& Singleton(Make make) {
  using T = decltype(make());
  static constinit std::atomic<T*> made = nullptr;
  if (T* object = made.load(std::memory_order_acquire)) [[likely]]
    return *object;
  const auto make_once = [make]() __attribute__((noinline)) {
    const ForkGuard guard;
    alignas(T) static std::byte storage[sizeof(T)];
    static T* const object = ::new (static_cast<void*>(storage)) T(make());
    made.store(object, std::memory_order_release);
    return object;
  };
  return *make_once();
}

// Ties something that a child cannot use, such as a thread or a connection, to
// the process that first used it.
class ProcessAffinity {
 public:
  // Call before each use. Throws in the name of `who` if `what` is inherited.
  void Check(std::string_view who, const char* what);
  // Whether an ancestor of this process has used it.
  bool is_inherited() const {
    const int depth = depth_.load();
    return depth != kUnused && depth != ForkDepth();
  }

 private:
  static constexpr int kUnused = -1;

  std::atomic<int> depth_ = kUnused;
};

// Like make_shared, but a forked child never destroys the object, since its
// destructor would wait for threads that are not there.
template <class T, class... Arguments>
std::shared_ptr<T> MakeProcessLocal(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...),
          [depth = ForkDepth()](const T* object) {
            if (depth == ForkDepth()) delete object;
          }};
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_FORK_H_
