#include "src/device/device_list.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "src/core/fail.h"

namespace tapeflow::internal {
namespace {

std::vector<std::string> PartsOfName(std::string_view name) {
  std::vector<std::string> parts =
      absl::StrSplit(std::string(name), '/', absl::SkipEmpty());
  for (std::string& part : parts) {
    constexpr std::string_view kPrefix = "device:";
    if (part.starts_with(kPrefix)) part.erase(0, kPrefix.size());
  }
  return parts;
}

}  // namespace

bool MatchesDeviceName(std::string_view full, std::string_view sought) {
  const std::vector<std::string> has = PartsOfName(full);
  const std::vector<std::string> needs = PartsOfName(sought);
  return !needs.empty() &&
         std::ranges::all_of(needs, [&](const std::string& part) {
           return std::ranges::find(has, part) != has.end();
         });
}

Device FindDeviceNamed(const char* who, absl::Span<const Device> devices,
                       std::string_view sought) {
  std::string known;
  for (const Device& device : devices) {
    if (MatchesDeviceName(device.name(), sought)) return device;
    known += Text(known.empty() ? "" : ", ", device);
  }
  FailWith(ErrorCode::kNotFound, who, "there is no device '", sought,
           "'; the devices are ", known);
}

}  // namespace tapeflow::internal
