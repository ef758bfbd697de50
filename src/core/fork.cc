// Holding off a fork is the shared side of a readers-writer lock, and forking
// is the exclusive side. Each reader raises a flag on a cache line of its own,
// so readers do not slow each other.

#include "src/core/fork.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <thread>

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

#include "absl/types/span.h"
#include "src/core/fail.h"

namespace tapeflow::internal {
namespace {

constexpr std::chrono::microseconds kForkPollPeriod{50};

struct alignas(64) ReaderFlag {
  std::atomic<bool> raised = false;
};

// A thread owns a flag only while it is raised, so its end needs no clean-up.
constinit std::array<ReaderFlag, 4096> reader_flags;
constinit std::atomic<uint64_t> flags_handed_out = 0;
constinit std::atomic<int> forks_under_way = 0;
constinit int fork_depth = 0;

struct Reader {
  int holds = 0;
  ReaderFlag* flag = nullptr;  // The one that it raised last.
};
constinit thread_local Reader reader;

bool IsOnlyThread() {
#if __has_include(<sys/single_threaded.h>)
  return __libc_single_threaded != 0;
#else
  return false;
#endif
}

// This raises a flag and then reads the count of forks; BeforeFork raises the
// count and then reads the flags. At least one of them sees the other.
[[gnu::always_inline]] inline bool TryRaise(ReaderFlag& flag) {
  if (IsOnlyThread()) {
    flag.raised.store(true, std::memory_order_relaxed);
    return true;
  }
  if (flag.raised.exchange(true)) return false;
  if (forks_under_way.load() == 0) return true;
  flag.raised.store(false, std::memory_order_release);
  return false;
}

[[gnu::noinline]] void RaiseAnyFlag() {
  do {
    while (forks_under_way.load() != 0)
      std::this_thread::sleep_for(kForkPollPeriod);
    reader.flag = &reader_flags[flags_handed_out++ % reader_flags.size()];
  } while (!TryRaise(*reader.flag));
}

absl::Span<ReaderFlag> FlagsInUse() {
  return absl::MakeSpan(reader_flags).subspan(0, flags_handed_out.load());
}

bool IsRaisedByAnotherThread(const ReaderFlag& flag) {
  return flag.raised.load() && (reader.holds == 0 || &flag != reader.flag);
}

bool ReadersLeaveWithin(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (std::ranges::any_of(FlagsInUse(), IsRaisedByAnotherThread)) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(kForkPollPeriod);
  }
  return true;
}

// A reader may be waiting for a thread that this keeps out, as when a kernel
// that updates a variable waits for the pool's workers. To avoid that deadlock
// this backs off now and then, and each time waits twice as long.
void BeforeFork() {
  for (std::chrono::milliseconds patience{8};; patience *= 2) {
    ++forks_under_way;
    if (ReadersLeaveWithin(patience)) break;
    --forks_under_way;
    std::this_thread::sleep_for(patience);
  }
  // So that the program's own handlers of a fork may call the library.
  ++reader.holds;
}

void AfterForkInParent() {
  --reader.holds;
  --forks_under_way;
}

void AfterForkInChild() {
  --reader.holds;
  // A flag that is up belongs to a thread that saw the fork and was about to
  // lower it, but that thread does not exist in the child.
  for (ReaderFlag& flag : FlagsInUse()) {
    if (IsRaisedByAnotherThread(flag)) flag.raised.store(false);
  }
  forks_under_way = 0;
  ++fork_depth;
}

// Handlers that are registered early run last before a fork. So the program's
// own take their locks while its threads can still get through the library.
[[gnu::constructor(101)]] void RegisterForkHandlers() {
  pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
}

}  // namespace

int ForkDepth() { return fork_depth; }

void HoldOffFork() noexcept {
  Reader& self = reader;
  if (self.holds++ > 0) return;
  if (self.flag == nullptr || !TryRaise(*self.flag)) RaiseAnyFlag();
}

void AllowFork() noexcept {
  Reader& self = reader;
  if (--self.holds == 0)
    self.flag->raised.store(false, std::memory_order_release);
}

void RobustMutex::Recover() {
  static constinit Mutex recovering;
  const std::lock_guard lock(recovering);
  if (depth_.load() == ForkDepth()) return;
  if (mutex_.try_lock()) {
    mutex_.unlock();
  } else {
    was_abandoned_ = true;
    std::construct_at(&mutex_);
  }
  depth_.store(ForkDepth(), std::memory_order_release);
}

void ProcessAffinity::Check(std::string_view who, const char* what) {
  if (depth_.load() == kUnused) depth_.store(ForkDepth());
  if (!is_inherited()) return;
  FailWith(ErrorCode::kFailedPrecondition, who, what,
           " was in use before this process was forked, and works only in the "
           "parent. Fork before its first use, or start the child with exec");
}

}  // namespace tapeflow::internal
