#include "src/distributed/remote/task.h"

#include <mutex>

namespace tapeflow::internal::remote {

Link MakeLink(const char* who, std::string_view task, std::string_view address,
              const ClientOptions& options) {
  CheckSeconds(who, "timeout_seconds", options.timeout_seconds, 0.001);
  return {
      .label = Text(task, " at ", address),
      .channel = Connect(who, CheckedTarget(who, address, options), options),
      .timeout_seconds = options.timeout_seconds};
}

std::shared_ptr<Session> Task::session() const {
  const std::lock_guard lock(mutex_);
  return session_;
}

void Task::MoveTo(std::shared_ptr<Session> session) {
  const std::lock_guard lock(mutex_);
  session_.swap(session);
  session->Close();
}

bool Task::IsAlive(double seconds) const {
  try {
    session()->link().AskPatiently({.verb = Verb::kPing}, seconds);
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kUnavailable ||
        error.code() == ErrorCode::kDeadlineExceeded)
      return false;
    throw;
  }
}

std::shared_ptr<Session> Task::LiveSession() {
  std::shared_ptr<Session> known = session();
  known->CheckProcess();
  if (!known->lost()) return known;
  // The session is opened without the lock, so that each thread waits by its
  // own deadline.
  const auto fresh = MakeProcessLocal<Session>(known->link(), member_);
  const std::lock_guard lock(mutex_);
  if (session_ == known) session_ = fresh;
  return session_;
}

}  // namespace tapeflow::internal::remote
