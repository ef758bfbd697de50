#ifndef TAPEFLOW_SRC_DEVICE_ASYNC_H_
#define TAPEFLOW_SRC_DEVICE_ASYNC_H_

#include "absl/types/span.h"
#include "tapeflow/core/device.h"

namespace tapeflow::internal {

// Waits for the queues and the streams of all `devices`, and only then throws
// the first error.
void SynchronizeAll(absl::Span<const Device> devices);

// Forgets the errors of those of `devices` that are asynchronous.
void ClearAllErrors(absl::Span<const Device> devices);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DEVICE_ASYNC_H_
