#ifndef TAPEFLOW_REMOTE_COORDINATOR_H_
#define TAPEFLOW_REMOTE_COORDINATOR_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tapeflow/device/cluster.h"

namespace tapeflow {
namespace internal::remote {
class Task;
}  // namespace internal::remote

// One member's link to the coordination service of a worker. It sends
// heartbeats for as long as it or a copy lives. Any thread may call it.
class Coordinator {
 public:
  // Joins the service at `address` under the name `member`.
  Coordinator(const std::string& address, const std::string& member,
              const ClientOptions& options = {});

  // Sets or removes a value that all members see. A key has from 1 to 1024
  // bytes, and lasts until it is erased or the worker ends.
  void Set(std::string_view key, std::string_view value) const;
  void Erase(std::string_view key) const;
  // Waits for the key to be set. Throws kDeadlineExceeded if it is not in time.
  std::string Get(std::string_view key, double timeout_seconds) const;

  // Returns once all the `members`, of which this is one, wait at the barrier
  // `name`, which can then be used again. Throws kDeadlineExceeded, naming
  // those that are missing, or kUnavailable if one is lost during the wait.
  void Barrier(std::string_view name, const std::vector<std::string>& members,
               double timeout_seconds) const;

  // Those whose heartbeats still come, in order of name.
  std::vector<std::string> LiveMembers() const;

 private:
  std::shared_ptr<internal::remote::Task> task_;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_REMOTE_COORDINATOR_H_
