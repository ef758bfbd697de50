// A worker without its transport: it keeps a session for each client, and
// answers requests.

#ifndef TAPEFLOW_SRC_DISTRIBUTED_REMOTE_SERVICE_H_
#define TAPEFLOW_SRC_DISTRIBUTED_REMOTE_SERVICE_H_

#include <atomic>
#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "src/distributed/remote/coordination.h"
#include "src/distributed/remote/transport.h"

namespace tapeflow::internal::remote {

class Service {
 public:
  static constexpr size_t kMaxSessions = 1024;

  explicit Service(const WorkerOptions& options);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  // No request may be running.
  ~Service();

  // The reply to any bytes at all. Any thread may call it.
  std::string Handle(std::string_view bytes, const Abandoned& abandoned);

  WorkerUsage usage() const;

 private:
  struct Client;
  class Running;
  class InTransit;

  std::string Answer(const Request& request, const Abandoned& abandoned);
  std::string AnswerFor(Client& client, const Request& request);
  std::string Open(std::string_view member);
  // Finds a session's client, and renews its lease.
  std::shared_ptr<Client> Find(const SessionId& session);
  // Call it with the mutex held. Whoever drops the result last frees its
  // tensors.
  std::shared_ptr<Client> End(SessionId session);
  // Cancels abandoned requests, and ends the sessions of silent clients.
  void Watch();

  const WorkerOptions options_;
  Coordination coordination_;
  std::atomic<int64_t> bytes_in_transit_ = 0;
  mutable std::mutex mutex_;
  std::condition_variable stop_;
  bool stopping_ = false;
  std::map<SessionId, std::shared_ptr<Client>> clients_;
  std::list<Running*> running_;
  std::thread watcher_;
};

}  // namespace tapeflow::internal::remote

#endif  // TAPEFLOW_SRC_DISTRIBUTED_REMOTE_SERVICE_H_
