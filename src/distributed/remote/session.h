// The client's side of a session. A session ends if its worker restarts.

#ifndef TAPEFLOW_SRC_DISTRIBUTED_REMOTE_SESSION_H_
#define TAPEFLOW_SRC_DISTRIBUTED_REMOTE_SESSION_H_

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "src/core/cancellation.h"
#include "src/core/fork.h"
#include "src/distributed/remote/transport.h"

namespace tapeflow::internal::remote {

// The way to a worker. Each error that comes by it starts with the label.
struct Link {
  // Sends a request and gives its answer.
  std::string Ask(std::string_view request, Clock::time_point deadline) const;
  // Asks again for as long as the worker cannot be reached.
  std::string AskPatiently(const Request& request, double seconds) const;

  std::string label;  // Such as "/job:worker/task:0 at 127.0.0.1:7000".
  std::shared_ptr<Channel> channel;
  double timeout_seconds = 0;
};

// Checks the address and the options in the name of `who`.
Link MakeLink(const char* who, std::string_view task, std::string_view address,
              const ClientOptions& options);

// A thread of its own sends the heartbeats, and the releases that no other
// request has carried. Any thread may call any member. Make it with
// MakeProcessLocal.
class Session {
 public:
  // Waits for the worker to come up. `member` is empty, or a Coordinator's.
  Session(Link link, std::string_view member);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const Link& link() const { return link_; }
  const Welcome& welcome() const { return welcome_; }

  // Whether the worker is known to have forgotten it, or it was closed.
  bool lost() const { return lost_; }
  // Throws in a forked child.
  void CheckProcess() { process_.Check(link_.label, "this connection"); }
  // Frees all that it holds on the worker, if that can still be reached.
  void Close();

  // Fills in the session and the releases, and gives the answer. Without
  // `seconds`, the deadline is the link's.
  std::string Ask(Request request, std::optional<double> seconds = {});

  Id NewId() { return ++last_id_; }
  // Queues the release for a later request, and returns at once.
  void Release(Id id);

  // A function on the worker, which is released when its owner has gone.
  struct Sent {
    Id id = kNoId;
    std::vector<TensorType> inputs = {};
    std::vector<TensorType> outputs = {};
  };
  std::shared_ptr<const Sent> FindSent(const std::shared_ptr<const void>& owner,
                                       const std::vector<TensorType>& inputs);
  void AddSent(const std::shared_ptr<const void>& owner,
               std::shared_ptr<const Sent> sent);

 private:
  void KeepAlive();
  // Gives false if the session is over.
  bool AwaitHeartbeat(Clock::time_point due);

  const Link link_;
  const Welcome welcome_;
  ProcessAffinity process_;
  std::atomic<Id> last_id_ = kNoId;
  std::atomic<bool> lost_ = false;
  std::mutex mutex_;
  std::condition_variable closing_;
  std::vector<Id> released_;
  std::multimap<std::weak_ptr<const void>, std::shared_ptr<const Sent>,
                std::owner_less<>>
      sent_;
  Cancellation* heartbeat_ = nullptr;  // It belongs to the keeper.
  std::thread keeper_;
};

// A worker as its client sees it, through restarts and changes of address.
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

#endif  // TAPEFLOW_SRC_DISTRIBUTED_REMOTE_SESSION_H_
