#ifndef TAPEFLOW_SRC_OPS_PLACEMENT_H_
#define TAPEFLOW_SRC_OPS_PLACEMENT_H_

#include <memory>
#include <utility>

#include "src/core/device.h"

namespace tapeflow::internal {

// The only attribute of the ops that move tensors.
struct DeviceAttribute final : Function {
  explicit DeviceAttribute(Device which) : device(std::move(which)) {}

  Device device;
};

inline const Device& DeviceIn(const std::shared_ptr<const Function>& function) {
  return static_cast<const DeviceAttribute&>(*function).device;
}

// The transpose of a copy of `like`: `x` on the device of `like`. Components
// that `like` does not have are summed.
Tensor CopyBack(const Tensor& x, const Tensor& like);

// Its transpose in turn: `x` on the device of `like`, repeated if need be.
Tensor CopyLike(const Tensor& x, const Tensor& like);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_PLACEMENT_H_
