#include "src/c/context.h"
#include "src/c/op.h"
#include "src/core/fail.h"
#include "src/device/device_list.h"
#include "tapeflow/ops/placement.h"

namespace c = tapeflow::internal::c;

size_t tapeflow_context_num_devices(const tapeflow_context* context) {
  return context == nullptr ? 0 : context->devices.size();
}

tapeflow_device* tapeflow_context_device(const tapeflow_context* context,
                                         size_t index,
                                         tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    const auto& devices = args.NotNull(context, "context")->devices;
    return new tapeflow_device{devices[args.Index(index, devices.size())]};
  });
}

tapeflow_device* tapeflow_context_find_device(const tapeflow_context* context,
                                              const char* name,
                                              tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return new tapeflow_device{tapeflow::internal::FindDeviceNamed(
        args.who(), args.NotNull(context, "context")->devices,
        args.NotNull(name, "name"))};
  });
}

void tapeflow_device_delete(tapeflow_device* device) { delete device; }

const char* tapeflow_device_name(const tapeflow_device* device) {
  return device == nullptr ? nullptr : device->value.name().c_str();
}

tapeflow_device* tapeflow_tensor_device(const tapeflow_tensor* tensor,
                                        tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return new tapeflow_device{args.NotNull(tensor, "tensor")->value.device()};
  });
}

tapeflow_device* tapeflow_tensor_backing_device(const tapeflow_tensor* tensor,
                                                tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return new tapeflow_device{
        args.NotNull(tensor, "tensor")->value.backing_device()};
  });
}

tapeflow_tensor* tapeflow_tensor_copy_to(const tapeflow_tensor* tensor,
                                         const tapeflow_device* device,
                                         tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return new tapeflow_tensor{
        tapeflow::CopyTo(args.NotNull(tensor, "tensor")->value,
                         args.NotNull(device, "device")->value)};
  });
}

tapeflow_tensor* tapeflow_pack(const tapeflow_tensor* const* components,
                               size_t num_components,
                               const tapeflow_device* device,
                               tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return new tapeflow_tensor{tapeflow::Pack(
        c::TensorsFromC(args, components, num_components, "components"),
        args.NotNull(device, "device")->value)};
  });
}

tapeflow_list* tapeflow_unpack(const tapeflow_tensor* tensor,
                               const tapeflow_device* device,
                               tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return new tapeflow_list(
        tapeflow::Unpack(args.NotNull(tensor, "tensor")->value,
                         args.NotNull(device, "device")->value));
  });
}

tapeflow_code tapeflow_op_set_device(tapeflow_op* op,
                                     const tapeflow_device* device,
                                     tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    const auto& signature = args.NotNull(op, "op")->signature;
    if (device == nullptr) return op->device.reset();
    if (signature.op != nullptr && signature.op->num_variables > 0) {
      tapeflow::internal::Fail(signature.name,
                               "runs where its variable is, and cannot be "
                               "given a device");
    }
    op->device = device->value;
  });
}
