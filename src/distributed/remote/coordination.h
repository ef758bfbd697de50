// The state of a worker's coordination service.

#ifndef TAPEFLOW_SRC_DISTRIBUTED_REMOTE_COORDINATION_H_
#define TAPEFLOW_SRC_DISTRIBUTED_REMOTE_COORDINATION_H_

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "src/distributed/remote/protocol.h"

namespace tapeflow::internal::remote {

// Any thread may call any member. A wait ends if its thread is cancelled.
class Coordination {
 public:
  static constexpr size_t kLongestName = 1024;
  static constexpr size_t kMaxMembers = 1024;
  static constexpr int64_t kMaxStoreBytes = int64_t{64} << 20;

  // A member lives while it has joined more often than it has left. So one that
  // restarts need not wait for its old lease to end.
  void Join(std::string_view member);
  void Leave(std::string_view member);
  std::vector<std::string> Members() const;

  void Set(std::string_view key, std::string_view value);
  void Erase(std::string_view key);
  std::string Get(std::string_view key, double seconds);

  void Barrier(std::string_view name, std::string_view member,
               const std::vector<std::string_view>& members, double seconds);

 private:
  using Names = std::set<std::string, std::less<>>;

  // One use of a barrier.
  struct Round {
    Names members;
    Names waiting = {};
    bool passed = false;
    std::string lost = {};  // A member that was lost, if any.
  };

  // Gives whether `holds` came true in time and before any cancellation.
  bool Wait(std::unique_lock<std::mutex>& lock, double seconds,
            const std::function<bool()>& holds);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, int, std::less<>> joined_;
  std::map<std::string, std::string, std::less<>> store_;
  int64_t store_bytes_ = 0;
  // The current round of each barrier at which someone waits.
  std::map<std::string, std::shared_ptr<Round>, std::less<>> rounds_;
};

}  // namespace tapeflow::internal::remote

#endif  // TAPEFLOW_SRC_DISTRIBUTED_REMOTE_COORDINATION_H_
