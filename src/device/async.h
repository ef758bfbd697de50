#ifndef TAPEFLOW_SRC_DEVICE_ASYNC_H_
#define TAPEFLOW_SRC_DEVICE_ASYNC_H_

#include "absl/types/span.h"
#include "tapeflow/core/device.h"

namespace tapeflow::internal {

// For those of `devices` that are asynchronous. The first error is thrown only
// once all have been waited for.
void SynchronizeAll(absl::Span<const Device> devices);
void ClearAllErrors(absl::Span<const Device> devices);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DEVICE_ASYNC_H_
