#ifndef TAPEFLOW_SRC_DISTRIBUTED_PARALLEL_GROUP_H_
#define TAPEFLOW_SRC_DISTRIBUTED_PARALLEL_GROUP_H_

#include <memory>

#include "src/ops/collective/collective.h"

namespace tapeflow::internal {

// A rank for each component of a parallel device, or one for any other device.
std::shared_ptr<const Communicator> MakeDeviceCommunicator(
    const Device& device);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DISTRIBUTED_PARALLEL_GROUP_H_
