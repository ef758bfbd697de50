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
#include <thread>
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

}  // namespace tapeflow::internal::remote

#endif  // TAPEFLOW_SRC_DISTRIBUTED_REMOTE_SESSION_H_
