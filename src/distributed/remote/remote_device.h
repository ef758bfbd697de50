#ifndef TAPEFLOW_SRC_DISTRIBUTED_REMOTE_REMOTE_DEVICE_H_
#define TAPEFLOW_SRC_DISTRIBUTED_REMOTE_REMOTE_DEVICE_H_

#include <memory>
#include <string>

#include "src/core/device.h"
#include "src/distributed/remote/session.h"

namespace tapeflow::internal::remote {

// A device whose tensors are on the worker of `task`. Each call is one request,
// and returns when the worker has done it.
SharedDevice MakeRemoteDevice(std::string name, std::shared_ptr<Task> task,
                              std::shared_ptr<PlacementPolicy> policy);

}  // namespace tapeflow::internal::remote

#endif  // TAPEFLOW_SRC_DISTRIBUTED_REMOTE_REMOTE_DEVICE_H_
