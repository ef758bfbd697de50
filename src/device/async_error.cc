#include "src/device/async_error.h"

#include <cstdio>
#include <map>
#include <mutex>
#include <utility>

#include "src/core/fail.h"
#include "src/core/fork.h"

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

AsyncError::AsyncError(Error error,
                       std::shared_ptr<const PlacementPolicy> policy)
    : error_(std::move(error)), policy_(std::move(policy)) {
  UnreadErrors::Get().Add(error_);
}

AsyncError::~AsyncError() {
  try {
    if (UnreadErrors::Get().Remove(error_))
      policy_->Report(Text(kUnreadPrefix, error_.what()));
  } catch (...) {
    PrintUnread(error_);
  }
}

void AsyncError::Throw() const {
  UnreadErrors::Get().Remove(error_);
  throw Error(error_);
}

}  // namespace tapeflow::internal
