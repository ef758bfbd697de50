#include "tapeflow/c/custom_device.h"

#include <algorithm>
#include <functional>
#include <memory>

#include "src/c/context.h"
#include "src/c/op.h"
#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/ragged.h"
#include "tapeflow/device/custom_device.h"

namespace tapeflow::internal::c {
namespace {

// Adapts the hooks of a C device to those of a C++ one. Each tensor's data is a
// shared_ptr<void> that keeps this alive, so delete_device is called last.
class DeviceCallbacks : public std::enable_shared_from_this<DeviceCallbacks> {
 public:
  DeviceCallbacks(const tapeflow_custom_device& hooks, std::string name)
      : hooks_(hooks), name_(std::move(name)) {}
  DeviceCallbacks(const DeviceCallbacks&) = delete;
  DeviceCallbacks& operator=(const DeviceCallbacks&) = delete;
  ~DeviceCallbacks() {
    if (owns_user_data_ && hooks_.delete_device != nullptr)
      hooks_.delete_device(hooks_.user_data);
  }

  void OwnUserData() { owns_user_data_ = true; }

  CustomTensor CopyIn(const Tensor& tensor) const {
    const tapeflow_tensor borrowed = {tensor};
    CustomTensor copy = {tensor.type(), {}};
    Call("CopyTo", [&](tapeflow_status* status) {
      copy.data = Own(hooks_.copy_in(hooks_.user_data, &borrowed, status));
    });
    return copy;
  }

  Tensor CopyOut(const CustomTensor& tensor) const {
    const tapeflow_custom_tensor borrowed = ToC(tensor);
    std::unique_ptr<tapeflow_tensor> copy;
    Call("CopyTo", [&](tapeflow_status* status) {
      copy.reset(hooks_.copy_out(hooks_.user_data, &borrowed, status));
    });
    return copy == nullptr ? Tensor() : copy->value;
  }

  std::vector<CustomTensor> Execute(const DeviceOp& op) const {
    tapeflow_op view(op.call().op, op.attributes());
    view.on_custom_device = &op;
    std::vector<tapeflow_custom_tensor> inputs(op.num_inputs());
    for (int i = 0; i < op.num_inputs(); ++i) inputs[i] = ToC(op.input(i));
    std::vector<tapeflow_custom_tensor> outputs(op.output_types().size());
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = {TypeToC(op.output_types()[i]), nullptr};
    std::vector<CustomTensor> results(outputs.size());
    Call(view.signature.name, [&](tapeflow_status* status) {
      hooks_.execute(hooks_.user_data, &view, inputs.data(), inputs.size(),
                     outputs.data(), outputs.size(), status);
      for (size_t i = 0; i < outputs.size(); ++i)
        results[i].data = Own(outputs[i].data);
    });
    for (size_t i = 0; i < outputs.size(); ++i)
      results[i].type = TypeFromC(view.signature.name, outputs[i].type);
    return results;
  }

  Device BackingDevice(const CustomTensor& tensor) const {
    const tapeflow_custom_tensor borrowed = ToC(tensor);
    const tapeflow_device* device = nullptr;
    Call("backing_device", [&](tapeflow_status* status) {
      device = hooks_.backing_device(hooks_.user_data, &borrowed, status);
    });
    if (device == nullptr)
      Fail("backing_device", "the hook of ", name_, " gave NULL");
    return device->value;
  }

  CustomTensor Pack(absl::Span<const Tensor> components) const {
    const tapeflow_list borrowed(components);
    CustomTensor whole = {TypeOfComponents("Pack", Borrow(components)), {}};
    Call("Pack", [&](tapeflow_status* status) {
      whole.data = Own(hooks_.pack(hooks_.user_data, &borrowed, status));
    });
    return whole;
  }

  Tensors Unpack(const CustomTensor& tensor) const {
    const tapeflow_custom_tensor borrowed = ToC(tensor);
    tapeflow_list components;
    Call("Unpack", [&](tapeflow_status* status) {
      hooks_.unpack(hooks_.user_data, &borrowed, &components, status);
    });
    return components.tensors();
  }

 private:
  void Call(const char* op,
            absl::FunctionRef<void(tapeflow_status*)> hook) const {
    CallBack((std::string(op) + " on " + name_).c_str(), hook);
  }

  std::any Own(void* data) const {
    if (data == nullptr) return {};
    return std::shared_ptr<void>(data, [self = shared_from_this()](void* gone) {
      if (self->hooks_.delete_data != nullptr)
        self->hooks_.delete_data(self->hooks_.user_data, gone);
    });
  }

  static tapeflow_custom_tensor ToC(const CustomTensor& tensor) {
    return {TypeToC(tensor.type),
            std::any_cast<const std::shared_ptr<void>&>(tensor.data).get()};
  }

  const tapeflow_custom_device hooks_;
  const std::string name_;
  bool owns_user_data_ = false;
};

Device AddCustomDevice(const char* who, tapeflow_context& context,
                       const char* name, const tapeflow_custom_device& hooks) {
  if (std::ranges::count(context.devices, LocalDeviceName(name),
                         &Device::name) > 0) {
    FailWith(ErrorCode::kAlreadyExists, who,
             "there is already a device named '", name, "'");
  }
  const auto callbacks = std::make_shared<DeviceCallbacks>(hooks, name);
  const auto bind = [&](auto hook, auto member, auto& to) {
    if (hook != nullptr) to = std::bind_front(member, callbacks);
  };
  CustomDeviceDefinition definition = {.name = name,
                                       .num_components = hooks.num_components,
                                       .placement = context.options.placement};
  bind(hooks.copy_in, &DeviceCallbacks::CopyIn, definition.copy_in);
  bind(hooks.copy_out, &DeviceCallbacks::CopyOut, definition.copy_out);
  bind(hooks.execute, &DeviceCallbacks::Execute, definition.execute);
  bind(hooks.backing_device, &DeviceCallbacks::BackingDevice,
       definition.backing_device);
  bind(hooks.pack, &DeviceCallbacks::Pack, definition.pack);
  bind(hooks.unpack, &DeviceCallbacks::Unpack, definition.unpack);
  Device device = MakeCustomDevice(std::move(definition));
  if (context.options.execution == Execution::kAsynchronous)
    device = AsyncDevice(device, context.options.max_ops_in_flight);
  context.devices.push_back(device);
  callbacks->OwnUserData();
  return device;
}

}  // namespace
}  // namespace tapeflow::internal::c

namespace c = tapeflow::internal::c;

tapeflow_device* tapeflow_context_add_custom_device(
    tapeflow_context* context, const char* name,
    const tapeflow_custom_device* hooks, tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return new tapeflow_device{c::AddCustomDevice(
        args.who(), *args.NotNull(context, "context"),
        args.NotNull(name, "name"),
        args.Versioned(hooks, "hooks", &tapeflow_custom_device::unpack))};
  });
}

tapeflow_list* tapeflow_op_run_on(const tapeflow_op* op,
                                  const tapeflow_device* device,
                                  const tapeflow_tensor* const* inputs,
                                  size_t num_inputs, tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    if (args.NotNull(op, "op")->on_custom_device == nullptr) {
      tapeflow::internal::Fail(args.who(),
                               "needs the op that an execute hook got; for any "
                               "other, use tapeflow_op_set_device");
    }
    return new tapeflow_list(op->on_custom_device->RunOn(
        device != nullptr ? device->value : tapeflow::Device(),
        c::TensorsFromC(args, inputs, num_inputs, "inputs")));
  });
}
