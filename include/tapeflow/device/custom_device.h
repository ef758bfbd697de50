// Adding a device. Gradients, variables and traced functions then work on it.

#ifndef TAPEFLOW_DEVICE_CUSTOM_DEVICE_H_
#define TAPEFLOW_DEVICE_CUSTOM_DEVICE_H_

#include <any>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/device.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/custom_op.h"

namespace tapeflow {
namespace internal {
class HookedDevice;
}  // namespace internal

// A tensor as its custom device holds it.
struct CustomTensor {
  TensorType type;
  // Anything but nothing, and never changed. It is destroyed, on any thread,
  // when the tensor is no longer used.
  std::any data;
};

// One call of an op, for the execute hook to read. Its shapes have been
// checked. It lasts until the hook returns.
class DeviceOp : public internal::AttributeReader {
 public:
  // Not for use outside the library.
  DeviceOp(const internal::OpCall& call, const internal::HookedDevice& device);

  // The name of the op, such as "MatMul", and its inputs on this device.
  std::string_view name() const;
  int num_inputs() const;
  const CustomTensor& input(int i) const;
  // What the hook must give.
  const std::vector<TensorType>& output_types() const { return output_types_; }

  // In one order. attribute<T>(name) gives one value.
  absl::Span<const char* const> attribute_names() const;
  using AttributeReader::attributes;

  // Passes the op on to another device. The inputs go through copy_out, and the
  // results through copy_in.
  std::vector<CustomTensor> RunOn(const Device& device) const;
  // The same with no hook called, on tensors that stand for the inputs.
  std::vector<Tensor> RunOn(const Device& device,
                            absl::Span<const Tensor> inputs) const;

  // Not for use outside the library.
  const internal::OpCall& call() const { return call_; }

 private:
  const internal::OpCall& call_;
  const internal::HookedDevice& device_;
  std::vector<TensorType> output_types_;
};

// The hooks of a device, of which copy_in, copy_out and execute are needed. Any
// thread may call a hook, and several at once. A hook fails by throwing. It may
// run ops on other devices, which no transform sees.
struct CustomDeviceDefinition {
  // "TYPE:INDEX", such as "LOG:0".
  std::string name;

  // Gets a tensor on the host, or a result of DeviceOp::RunOn.
  std::function<CustomTensor(const Tensor&)> copy_in = nullptr;
  // Gives the same values on any other device.
  std::function<Tensor(const CustomTensor&)> copy_out = nullptr;
  // Gives the op's outputs. It sees no variable, only the values read from one.
  std::function<std::vector<CustomTensor>(const DeviceOp&)> execute = nullptr;

  // Where a tensor's elements are. By default on this device.
  std::function<Device(const CustomTensor&)> backing_device = nullptr;

  // Set all three for a device whose tensors have components, as a parallel
  // device's do. copy_in then gives each the same values, and copy_out should
  // throw if they differ. `unpack` is also the gradient of `pack`.
  int num_components = 0;
  std::function<CustomTensor(absl::Span<const Tensor>)> pack = nullptr;
  std::function<std::vector<Tensor>(const CustomTensor&)> unpack = nullptr;

  // For an op that runs here, and has an input on another device.
  Placement placement = Placement::kSilent;
};

// Throws if the name is malformed or a hook is missing. The hooks are kept for
// as long as the device or any tensor on it is in use.
Device MakeCustomDevice(CustomDeviceDefinition definition);

}  // namespace tapeflow

#endif  // TAPEFLOW_DEVICE_CUSTOM_DEVICE_H_
