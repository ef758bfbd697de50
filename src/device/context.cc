#include "tapeflow/device/context.h"

#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/host.h"
#include "src/device/backend_device.h"
#include "src/device/device_list.h"
#include "tapeflow/core/threads.h"

namespace tapeflow {

Context::Context(const ContextOptions& options) {
  using internal::kMaxCpuDevices;
  if (options.cpu_devices < 1 || options.cpu_devices > kMaxCpuDevices) {
    internal::Fail("Context", "cpu_devices must be from 1 to ", kMaxCpuDevices,
                   ", got ", options.cpu_devices);
  }
  if (options.max_ops_in_flight < 1) {
    internal::Fail("Context", "max_ops_in_flight must be 1 or more, got ",
                   options.max_ops_in_flight);
  }
  const auto policy = std::make_shared<internal::PlacementPolicy>(
      options.placement, options.on_warning);
  for (int i = 0; i < options.cpu_devices; ++i) {
    devices_.emplace_back(internal::MakeBackendDevice(
        internal::LocalDeviceName(internal::Text("CPU:", i)),
        internal::HostBackend(), policy));
  }
  if (options.execution == Execution::kAsynchronous) {
    for (Device& device : devices_)
      device = AsyncDevice(device, options.max_ops_in_flight);
  }
  JoinCluster(options, policy);
  if (options.threads) SetNumThreads(*options.threads);
}

Device Context::device(std::string_view name) const {
  return internal::FindDeviceNamed("Context", devices_, name);
}

void Context::Synchronize() const { internal::SynchronizeAll(devices_); }

void Context::ClearError() const { internal::ClearAllErrors(devices_); }

}  // namespace tapeflow
