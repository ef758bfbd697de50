#ifndef TAPEFLOW_DEVICE_CONTEXT_H_
#define TAPEFLOW_DEVICE_CONTEXT_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tapeflow/core/device.h"
#include "tapeflow/device/async.h"

namespace tapeflow {

enum class Execution {
  kSynchronous,   // An op has run when its call returns.
  kAsynchronous,  // Each device is an AsyncDevice.
};

struct ContextOptions {
  // CPU:0 up to CPU:n-1, from 1 to 1024 of them. They share the host's memory.
  int cpu_devices = 1;
  // Passed to SetNumThreads: a process has one pool of threads.
  std::optional<int> threads = std::nullopt;
  Placement placement = Placement::kSilent;
  // Gets the warnings of Placement::kWarn, in place of standard error.
  std::function<void(const std::string&)> on_warning = nullptr;
  Execution execution = Execution::kSynchronous;
  // For each asynchronous device.
  int max_ops_in_flight = kDefaultOpsInFlight;
};

// A set of devices. They outlive it for as long as they are in use.
class Context {
 public:
  explicit Context(const ContextOptions& options = {});

  const std::vector<Device>& devices() const { return devices_; }

  // The first device that has every part given in `name`, such as "CPU:1" or
  // "/job:worker/task:1/device:CPU:0". Throws if there is none.
  Device device(std::string_view name) const;

  // As those of AsyncDevice, for every device. Synchronize waits for them all
  // before it throws the first error. A synchronous context has nothing to do.
  void Synchronize() const;
  void ClearError() const;

 private:
  std::vector<Device> devices_;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_DEVICE_CONTEXT_H_
