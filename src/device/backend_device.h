// The devices that stand for back ends.

#ifndef TAPEFLOW_SRC_DEVICE_BACKEND_DEVICE_H_
#define TAPEFLOW_SRC_DEVICE_BACKEND_DEVICE_H_

#include <memory>
#include <string>

#include "src/core/backend.h"
#include "src/core/device.h"

namespace tapeflow::internal {

inline constexpr int kMaxCpuDevices = 1024;

// A device whose tensors are buffers of `backend`. No tensor ever changes, so a
// copy between two devices of one back end shares the elements.
SharedDevice MakeBackendDevice(std::string name, Backend& backend,
                               std::shared_ptr<PlacementPolicy> policy);

// What HostDevice gives: the CPU's back end, with its buffers left unwrapped.
AbstractDevice& DeviceOfHost();

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DEVICE_BACKEND_DEVICE_H_
