// A worker as its client sees it, through restarts and changes of address.

#ifndef TAPEFLOW_SRC_DISTRIBUTED_REMOTE_TASK_H_
#define TAPEFLOW_SRC_DISTRIBUTED_REMOTE_TASK_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "src/core/fork.h"
#include "src/distributed/remote/session.h"

namespace tapeflow::internal::remote {

// Checks the address and the options in the name of `who`.
Link MakeLink(const char* who, std::string_view task, std::string_view address,
              const ClientOptions& options);

// Any thread may call any member.
class Task {
 public:
  explicit Task(std::shared_ptr<Session> session, std::string member = {})
      : member_(std::move(member)), session_(std::move(session)) {}

  // Calls `use` on a session, and once more on a new one if that turns out to
  // be lost. The worker then did nothing, so no op runs twice.
  template <class Use>
  auto WithSession(const Use& use) {
    try {
      return use(LiveSession());
    } catch (const SessionLost&) {
      return use(LiveSession());
    }
  }

  // The latest session, which may have been lost.
  std::shared_ptr<Session> session() const;
  // Switches to `session`, and closes the one before it.
  void MoveTo(std::shared_ptr<Session> session);

  // Whether the worker answers within `seconds`.
  bool IsAlive(double seconds) const;

 private:
  std::shared_ptr<Session> LiveSession();

  const std::string member_;
  mutable Mutex mutex_;
  std::shared_ptr<Session> session_;
};

}  // namespace tapeflow::internal::remote

#endif  // TAPEFLOW_SRC_DISTRIBUTED_REMOTE_TASK_H_
