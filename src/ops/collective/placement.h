#ifndef TAPEFLOW_SRC_OPS_COLLECTIVE_PLACEMENT_H_
#define TAPEFLOW_SRC_OPS_COLLECTIVE_PLACEMENT_H_

#include <utility>

#include "src/core/device.h"
#include "src/core/schema.h"

namespace tapeflow::internal {

// A device as an attribute.
struct DeviceAttribute final : Function {
  DeviceAttribute(Device which, bool is_users)
      : device(std::move(which)), by_user(is_users) {}

  bool sums_components() const override {
    return by_user && device.shared()->num_components() > 0;
  }

  Device device;
  // Otherwise the library is taking a ragged tensor's components in turn.
  bool by_user;
};

struct PlacementAttributes {
  const DeviceAttribute* device;
};
extern const Schema<PlacementAttributes> kCopyTo, kPack, kUnpack;
extern const OpDef kCopyBack, kCopyLike;

// Unpack from the device in these attributes.
std::vector<Tensor> UnpackFrom(const PlacementAttributes& attributes,
                               const Tensor& x);

// The transpose of a copy of `like`: `x` on the device of `like`. Components
// that `like` does not have are summed.
Tensor CopyBack(const Tensor& x, const Tensor& like);

// Its transpose in turn: `x` on the device of `like`, repeated if need be.
Tensor CopyLike(const Tensor& x, const Tensor& like);

// A function that sums some of a gradient over components must sum it all, or
// each component would count that sum. So its sweep starts from seeds put where
// their targets are, which makes parallel whatever is still to be summed, and
// ends with a CopyLike to each source, which refuses that.
Tensor SeedBeside(const Tensor& seed, const Tensor& target);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_COLLECTIVE_PLACEMENT_H_
