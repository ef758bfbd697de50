// What Context and the C API do with their lists of devices.

#ifndef TAPEFLOW_SRC_DEVICE_DEVICE_LIST_H_
#define TAPEFLOW_SRC_DEVICE_DEVICE_LIST_H_

#include <string_view>

#include "absl/types/span.h"
#include "tapeflow/core/device.h"

namespace tapeflow::internal {

// Whether `full` has every part of `sought`. A part is "job:NAME", "replica:N",
// "task:N" or "device:TYPE:N", where "device:" may be left out.
bool MatchesDeviceName(std::string_view full, std::string_view sought);

// The first of `devices` that matches. Throws in the name of `who` if none
// does.
Device FindDeviceNamed(const char* who, absl::Span<const Device> devices,
                       std::string_view sought);

// Waits for the queues and the streams of all `devices`, and only then throws
// the first error.
void SynchronizeAll(absl::Span<const Device> devices);

// Forgets the errors of those of `devices` that are asynchronous.
void ClearAllErrors(absl::Span<const Device> devices);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DEVICE_DEVICE_LIST_H_
