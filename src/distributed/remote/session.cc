#include "src/distributed/remote/session.h"

#include <algorithm>
#include <utility>

namespace tapeflow::internal::remote {
namespace {

// This many releases fit in the smallest message that a worker may allow.
constexpr size_t kReleasesPerRequest = 4096;
constexpr std::chrono::milliseconds kKeeperPeriod{25};
constexpr double kHeartbeatsPerLease = 4;
constexpr double kSecondsToClose = 1;

}  // namespace

Link MakeLink(const char* who, std::string_view task, std::string_view address,
              const ClientOptions& options) {
  CheckSeconds(who, "timeout_seconds", options.timeout_seconds, 0.001);
  return {
      .label = Text(task, " at ", address),
      .channel = Connect(who, CheckedTarget(who, address, options), options),
      .timeout_seconds = options.timeout_seconds};
}

std::string Link::Ask(std::string_view request,
                      Clock::time_point deadline) const {
  try {
    ThrowIfCancelled("the request");
    return DecodeReply(channel->Exchange(request, deadline));
  } catch (const SessionLost& error) {
    throw SessionLost(Text(label, ": ", error.what()));
  } catch (const Error& error) {
    FailWith(error.code(), label, error.what());
  }
}

std::string Link::AskPatiently(const Request& request, double seconds) const {
  const std::string bytes = EncodeRequest(request);
  const Clock::time_point deadline = After(seconds);
  for (;;) {
    try {
      return Ask(bytes, deadline);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kUnavailable ||
          Clock::now() + 2 * kPollPeriod >= deadline)
        throw;
    }
    std::this_thread::sleep_for(kPollPeriod);
  }
}

Session::Session(Link link, std::string_view member)
    : link_(std::move(link)),
      welcome_(DecodeWelcome(link_.AskPatiently(
          {.verb = Verb::kOpen, .name = member}, link_.timeout_seconds))),
      keeper_([this] { KeepAlive(); }) {
  CheckProcess();
}

Session::~Session() {
  Close();
  keeper_.join();
}

void Session::Close() {
  const std::lock_guard lock(mutex_);
  lost_ = true;
  if (heartbeat_ != nullptr) heartbeat_->Cancel();
  closing_.notify_all();
}

std::string Session::Ask(Request request, std::optional<double> seconds) {
  request.session = welcome_.session;
  {
    const std::lock_guard lock(mutex_);
    const auto first =
        released_.end() - static_cast<std::ptrdiff_t>(
                              std::min(released_.size(), kReleasesPerRequest));
    request.released.assign(first, released_.end());
    released_.erase(first, released_.end());
  }
  try {
    const std::string bytes = EncodeRequest(request);
    if (std::ssize(bytes) > welcome_.max_message_bytes) {
      FailWith(ErrorCode::kResourceExhausted, link_.label, "a request of ",
               bytes.size(), " bytes is past the worker's limit of ",
               welcome_.max_message_bytes, " bytes in a message");
    }
    return link_.Ask(bytes, After(seconds.value_or(link_.timeout_seconds)));
  } catch (const SessionLost&) {
    lost_ = true;
    throw;
  } catch (...) {
    // The releases may not have arrived, and a second release does no harm.
    for (const Id id : request.released) Release(id);
    throw;
  }
}

void Session::Release(Id id) {
  if (process_.is_inherited()) return;
  const std::lock_guard lock(mutex_);
  released_.push_back(id);
}

std::shared_ptr<const Session::Sent> Session::FindSent(
    const std::shared_ptr<const void>& owner,
    const std::vector<TensorType>& inputs) {
  const std::lock_guard lock(mutex_);
  for (auto [entry, end] = sent_.equal_range(owner); entry != end; ++entry) {
    if (entry->second->inputs == inputs) return entry->second;
  }
  return nullptr;
}

void Session::AddSent(const std::shared_ptr<const void>& owner,
                      std::shared_ptr<const Sent> sent) {
  const std::lock_guard lock(mutex_);
  sent_.emplace(owner, std::move(sent));
}

void Session::KeepAlive() {
  Cancellation heartbeat;
  {
    const std::lock_guard lock(mutex_);
    heartbeat_ = &heartbeat;
  }
  const double lease = welcome_.lease_seconds;
  while (AwaitHeartbeat(After(lease / kHeartbeatsPerLease))) {
    try {
      const Cancellation::Scope scope(heartbeat);
      Ask({.verb = Verb::kHeartbeat}, lease);
    } catch (const std::exception&) {
      // The worker may come back within the lease.
      if (!lost_) std::this_thread::sleep_for(kKeeperPeriod);
    }
  }
  try {
    Ask({.verb = Verb::kClose}, kSecondsToClose);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The worker frees everything anyway when the lease ends.
  }
}

bool Session::AwaitHeartbeat(Clock::time_point due) {
  std::unique_lock lock(mutex_);
  while (!lost_) {
    if (released_.size() >= kReleasesPerRequest) return true;
    closing_.wait_for(lock, kKeeperPeriod);
    std::erase_if(sent_, [&](const auto& entry) {
      if (!entry.first.expired()) return false;
      released_.push_back(entry.second->id);
      return true;
    });
    if (!lost_ && (!released_.empty() || Clock::now() >= due)) return true;
  }
  heartbeat_ = nullptr;
  return false;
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
