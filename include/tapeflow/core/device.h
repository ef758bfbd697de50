#ifndef TAPEFLOW_CORE_DEVICE_H_
#define TAPEFLOW_CORE_DEVICE_H_

#include <iosfwd>
#include <memory>
#include <string>

namespace tapeflow {
namespace internal {
class AbstractDevice;
}  // namespace internal

// Somewhere that tensors live and ops run. Get one from a Context. A copy names
// the same device, which lasts as long as any copy or any tensor on it.
class Device {
 public:
  // The host: CPU:0 of this process, where tensors are until they are placed.
  // An op takes such a tensor to wherever its other inputs are.
  Device();
  // Not for use outside the library.
  explicit Device(std::shared_ptr<internal::AbstractDevice> device)
      : device_(std::move(device)) {}

  // In full, as in "/job:localhost/replica:0/task:0/device:CPU:0".
  const std::string& name() const;

  // By name, so CPU:0 of any context equals the host.
  friend bool operator==(const Device& a, const Device& b) {
    return a.name() == b.name();
  }

  // Not for use outside the library.
  const std::shared_ptr<internal::AbstractDevice>& shared() const {
    return device_;
  }

 private:
  std::shared_ptr<internal::AbstractDevice> device_;
};

// Prints the name.
std::ostream& operator<<(std::ostream& out, const Device& device);

// While it lives, this thread makes its new tensors and variables on `device`,
// and runs there the ops that have no placed input. Scopes nest.
class [[nodiscard]] DeviceScope {
 public:
  explicit DeviceScope(Device device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  Device device_;
  internal::AbstractDevice* enclosing_;
};

// What an op does if its inputs are placed on different devices.
enum class Placement {
  kExplicit,  // Throws: use CopyTo.
  kWarn,      // As kSilent, with one warning for each op and pair of devices.
  kSilent,    // Copies them to the device of the first placed input.
};

}  // namespace tapeflow

#endif  // TAPEFLOW_CORE_DEVICE_H_
