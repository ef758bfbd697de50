#ifndef TAPEFLOW_SRC_DEVICE_CPU_DEVICE_H_
#define TAPEFLOW_SRC_DEVICE_CPU_DEVICE_H_

#include <memory>
#include <string>

#include "src/core/device.h"

namespace tapeflow::internal {

inline constexpr int kMaxCpuDevices = 1024;

// A device whose tensors are the host's under another name. No tensor ever
// changes, so a copy between two of them shares the elements.
SharedDevice MakeCpuDevice(std::string name,
                           std::shared_ptr<PlacementPolicy> policy);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DEVICE_CPU_DEVICE_H_
