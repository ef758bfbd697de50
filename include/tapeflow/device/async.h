// Running ops while the caller goes on.

#ifndef TAPEFLOW_DEVICE_ASYNC_H_
#define TAPEFLOW_DEVICE_ASYNC_H_

#include "tapeflow/core/device.h"

namespace tapeflow {

// The length of a device's queue unless another is given.
inline constexpr int kDefaultOpsInFlight = 64;

// Another device, of the same name, behind a queue and a thread. An op checks
// its shapes and returns at once, and reading a tensor waits for it.
//
// Once a kernel fails, no later op runs until ClearError. Reading the result of
// any of them throws that kernel's error. An error that nobody reads becomes a
// warning, at the latest when the device ends.
class AsyncDevice {
 public:
  // A call waits while `max_ops_in_flight` ops are queued or running.
  explicit AsyncDevice(const Device& underlying,
                       int max_ops_in_flight = kDefaultOpsInFlight);

  // Pass it wherever a Device is taken.
  // NOLINTNEXTLINE(google-explicit-constructor)
  operator const Device&() const { return device_; }

  // Waits for the ops called so far, and throws the error if one failed.
  void Synchronize() const;
  // Waits likewise, and then lets ops run again. Variables have their last good
  // values, and tensors that failed stay errors.
  void ClearError() const;

 private:
  Device device_;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_DEVICE_ASYNC_H_
