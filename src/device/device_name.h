#ifndef TAPEFLOW_SRC_DEVICE_DEVICE_NAME_H_
#define TAPEFLOW_SRC_DEVICE_DEVICE_NAME_H_

#include <string_view>

namespace tapeflow::internal {

// Whether `full` has every part of `sought`. A part is "job:NAME", "replica:N",
// "task:N" or "device:TYPE:N", where "device:" may be left out.
bool MatchesDeviceName(std::string_view full, std::string_view sought);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DEVICE_DEVICE_NAME_H_
