#ifndef TAPEFLOW_DEVICE_PARALLEL_H_
#define TAPEFLOW_DEVICE_PARALLEL_H_

#include <iterator>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/device.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/random.h"

namespace tapeflow {

// A device whose tensors have a component on each of several other devices. An
// op or a traced function runs on all components at once, a thread for each.
// Pack and CopyTo make its tensors, and Unpack takes them apart. If one
// component fails, the others are cancelled and its error is thrown.
class ParallelDevice {
 public:
  // From 1 to 1024 devices of any kind, parallel ones included.
  explicit ParallelDevice(absl::Span<const Device> devices);

  // Pass it wherever a Device is taken.
  // NOLINTNEXTLINE(google-explicit-constructor)
  operator const Device&() const { return device_; }

  // The number of components, and the device of each.
  int size() const { return static_cast<int>(devices_.size()); }
  const std::vector<Device>& devices() const { return devices_; }

  // An int64 tensor of rank 0 whose component i is i.
  Tensor DeviceIds() const;

  // A tensor of rank 0 whose component i is element i of `values`, with its
  // dtype. There must be one for each device.
  template <class Range>
  Tensor Scalars(const Range& values) const {
    const DeviceScope on_host{Device()};
    std::vector<Tensor> scalars;
    for (auto it = std::begin(values); it != std::end(values); ++it)
      scalars.push_back(Scalar<std::iter_value_t<decltype(it)>>(*it));
    return PackScalars(scalars);
  }
  template <internal::Element T>
  Tensor Scalars(std::initializer_list<T> values) const {
    return Scalars<std::initializer_list<T>>(values);
  }

  // A generator on this device with a different stream for each component.
  // Any other generator gives all components the same draws.
  Generator MakeGenerator(uint64_t seed) const;

 private:
  Tensor PackScalars(absl::Span<const Tensor> scalars) const;

  std::vector<Device> devices_;
  Device device_;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_DEVICE_PARALLEL_H_
