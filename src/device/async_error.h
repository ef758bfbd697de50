#ifndef TAPEFLOW_SRC_DEVICE_ASYNC_ERROR_H_
#define TAPEFLOW_SRC_DEVICE_ASYNC_ERROR_H_

#include <memory>

#include "src/core/device.h"
#include "tapeflow/base/error.h"

namespace tapeflow::internal {

// The error of an op whose call has already returned. If nobody has had it
// thrown by the time that it or the program ends, it becomes a warning.
class AsyncError {
 public:
  AsyncError(Error error, std::shared_ptr<const PlacementPolicy> policy);
  AsyncError(const AsyncError&) = delete;
  AsyncError& operator=(const AsyncError&) = delete;
  ~AsyncError();

  [[noreturn]] void Throw() const;

 private:
  const Error error_;
  const std::shared_ptr<const PlacementPolicy> policy_;
};

using SharedAsyncError = std::shared_ptr<const AsyncError>;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DEVICE_ASYNC_ERROR_H_
