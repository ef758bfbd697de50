#ifndef TAPEFLOW_DEVICE_CONTEXT_H_
#define TAPEFLOW_DEVICE_CONTEXT_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tapeflow/core/device.h"
#include "tapeflow/device/async.h"
#include "tapeflow/device/cluster.h"

namespace tapeflow {
namespace internal {
class PlacementPolicy;
namespace remote {
struct ClusterState;
}  // namespace remote
}  // namespace internal

// When the ops of a context's devices run.
enum class Execution {
  kSynchronous,   // An op has run when its call returns.
  kAsynchronous,  // Each device is an AsyncDevice.
};

// For example Context context({.cpu_devices = 2}).
struct ContextOptions {
  // CPU:0 up to CPU:n-1, from 1 to 1024 of them. They share the host's memory.
  int cpu_devices = 1;
  // Passed to SetNumThreads: a process has one pool of threads.
  std::optional<int> threads = std::nullopt;
  // What an op does if its inputs are on different devices.
  Placement placement = Placement::kSilent;
  // Gets the warnings of Placement::kWarn, and the errors of asynchronous ops
  // that nobody read, in place of standard error.
  std::function<void(const std::string&)> on_warning = nullptr;
  // Whether a call waits for its op.
  Execution execution = Execution::kSynchronous;
  // For each asynchronous device.
  int max_ops_in_flight = kDefaultOpsInFlight;
  // Or the "host:port" of a worker, whose devices then come first, so that
  // "CPU:0" is there. Unless the cluster lists it, it joins the job "worker".
  std::string target = "local";
  // Workers, whose devices follow the local ones. All must answer in time.
  Cluster cluster = {};
  // The deadline and the credentials for all workers.
  ClientOptions client = {};
};

// A set of devices. They outlive it for as long as they are in use.
class Context {
 public:
  // Throws if an option is out of range or a worker does not answer.
  explicit Context(const ContextOptions& options = {});

  // All of them. Use one with CopyTo or DeviceScope.
  const std::vector<Device>& devices() const { return devices_; }

  // The first device that has every part given in `name`, such as "CPU:1" or
  // "/job:worker/task:1/device:CPU:0". Throws if there is none.
  Device device(std::string_view name) const;

  // As those of AsyncDevice, for every device. Synchronize waits for them all
  // before it throws the first error. A synchronous context has nothing to do.
  void Synchronize() const;
  void ClearError() const;

  // Whether a task, such as "/job:worker/task:1", answers in time. It keeps
  // trying until then, and so also waits for one that is restarting.
  bool IsAlive(std::string_view task, double timeout_seconds = 1) const;
  // Replaces all the tasks, or throws and changes nothing. One that keeps its
  // name keeps its devices, and its tensors too unless its address changes.
  void UpdateCluster(const Cluster& cluster);

 private:
  void JoinCluster(const ContextOptions& options,
                   std::shared_ptr<internal::PlacementPolicy> policy);

  std::vector<Device> devices_;
  std::shared_ptr<const internal::remote::ClusterState> cluster_;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_DEVICE_CONTEXT_H_
