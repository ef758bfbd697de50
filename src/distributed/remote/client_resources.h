// The tensors and functions that a worker keeps for one client, and the
// requests that make and use them.

#ifndef TAPEFLOW_SRC_DISTRIBUTED_REMOTE_CLIENT_RESOURCES_H_
#define TAPEFLOW_SRC_DISTRIBUTED_REMOTE_CLIENT_RESOURCES_H_

#include <memory>
#include <mutex>
#include <vector>

#include "src/core/hash_map.h"
#include "src/distributed/remote/protocol.h"
#include "src/graph/graph.h"
#include "tapeflow/remote/worker.h"

namespace tapeflow::internal::remote {

// Any thread may call any member. None trusts its request.
class ClientResources {
 public:
  explicit ClientResources(const WorkerOptions& options)
      : memory_limit_(options.memory_limit),
        max_message_bytes_(options.max_message_bytes) {}

  // Ignores the ids that it does not know.
  void Release(const std::vector<Id>& ids);

  // For both kStore and kNewVariable.
  void Store(const Request& request);
  Tensor Read(const Request& request) const;
  void Execute(const Request& request);
  void Define(const Request& request);
  void Call(const Request& request);

  void AddTo(WorkerUsage& usage) const;

 private:
  struct Function;

  Tensor Find(Id id) const;
  std::vector<Tensor> ArgumentsOf(const Request& request) const;
  void Run(const Graph& signature, const Executable& executable,
           const Request& request);
  void Keep(const std::vector<Id>& ids, std::vector<Tensor> tensors);

  const int64_t memory_limit_;
  const int64_t max_message_bytes_;
  mutable std::mutex mutex_;
  HashMap<Id, Tensor> tensors_;
  HashMap<Id, std::shared_ptr<const Function>> functions_;
};

}  // namespace tapeflow::internal::remote

#endif  // TAPEFLOW_SRC_DISTRIBUTED_REMOTE_CLIENT_RESOURCES_H_
