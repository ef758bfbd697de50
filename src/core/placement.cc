#include "src/core/placement.h"

#include <algorithm>

#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/variable_handle.h"

namespace tapeflow::internal {
namespace {

AbstractDevice& DeviceOfVariables(const OpCall& call) {
  AbstractDevice& device = DeviceOf(call.input(0));
  for (int i = 0; i < call.op.num_variables; ++i) {
    CheckVariable(call, i);
    if (&DeviceOf(call.input(i)) != &device) {
      FailWith(ErrorCode::kFailedPrecondition, call.op.name,
               "needs its variables on one device, got ", device.name(),
               " and ", DeviceOf(call.input(i)).name());
    }
  }
  return device;
}

void RefuseComponents(const char* who, const AbstractDevice& from,
                      const AbstractDevice& to) {
  FailWith(ErrorCode::kFailedPrecondition, who, "cannot copy a tensor from ",
           from.name(), " to ", to.name(),
           "; parallel tensors are made by Pack or CopyTo, and taken apart by "
           "Unpack");
}

Tensor CopyImplicitly(const char* op, const Tensor& input,
                      AbstractDevice& device) {
  // Only an effect runs on the host with a placed input, and that is a read.
  if (&device == &HostDevice()) return OnHost(input);
  const AbstractDevice& source = DeviceOf(input);
  if (source.num_components() > 0 || device.num_components() > 0)
    RefuseComponents(op, source, device);
  device.policy()->Consult(op, source.name(), device.name());
  return Transfer(op, input, device);
}

// Whether one device would refuse the op, or put its results elsewhere than the
// ops of its body do. A result of the host's must not become parallel, since a
// later CopyTo would then no longer sum its gradient.
bool IsRunByCaller(const OpCall& call) {
  if (HoldsCrossingFunction(call.attributes) ||
      call.op.control == Control::kRuleOnly)
    return true;
  if (!HoldsBody(call.op) || call.inputs.empty()) return false;
  const AbstractDevice& device = DeviceFor(call.inputs);
  const bool host_counts = device.num_components() > 0 &&
                           RunsOneBody(call.op, IsPlaced(call.input(0)));
  return std::ranges::any_of(call.inputs, [&](const Tensor* input) {
    if (IsPlaced(*input)) return &DeviceOf(*input) != &device;
    // A variable cannot be taken along.
    return host_counts || input->handle().assignable();
  });
}

}  // namespace

constinit std::atomic<bool> devices_in_use = false;

bool HoldsCrossingFunction(Attributes attributes) {
  return std::ranges::any_of(attributes, [](const Attribute& attribute) {
    const auto* function =
        std::get_if<std::shared_ptr<const Function>>(&attribute);
    return function != nullptr && *function != nullptr &&
           (*function)->crosses_devices();
  });
}

bool NeedsPlacement(Inputs inputs) {
  return thread_state.device != nullptr ||
         std::ranges::any_of(
             inputs, [](const Tensor* input) { return IsPlaced(*input); });
}

AbstractDevice& DeviceFor(Inputs inputs) {
  for (const Tensor* input : inputs) {
    if (IsPlaced(*input)) return DeviceOf(*input);
  }
  return thread_state.device != nullptr ? *thread_state.device : HostDevice();
}

void ExecutePlaced(const OpCall& call) {
  if (call.op.crosses_devices) return call.op.run(call);
  if (!NeedsPlacement(call.inputs)) return ExecuteOnHost(call);
  if (IsRunByCaller(call)) return call.op.run(call);
  AbstractDevice& device = call.op.num_variables > 0 && !HoldsBody(call.op)
                               ? DeviceOfVariables(call)
                               : DeviceFor(call.inputs);
  const WithoutDeviceScope no_scope;
  InputList inputs(call.inputs.begin(), call.inputs.end());
  absl::InlinedVector<Tensor, 5> copies(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!IsPlaced(*inputs[i]) || &DeviceOf(*inputs[i]) == &device) continue;
    copies[i] = CopyImplicitly(call.op.name, *inputs[i], device);
    inputs[i] = &copies[i];
  }
  device.Execute(call.With(inputs));
}

Tensor Transfer(const char* who, const Tensor& tensor, AbstractDevice& device) {
  AbstractDevice& source = DeviceOf(tensor);
  if (&source == &device) return tensor;
  if (source.num_components() > 0) RefuseComponents(who, source, device);
  const WithoutDeviceScope no_scope;
  return device.CopyIn(source.CopyOut(tensor));
}

Tensor PlaceNew(Tensor on_host) {
  if (thread_state.device == nullptr) return on_host;
  return Transfer("DeviceScope", on_host, *thread_state.device);
}

Tensor OnHost(const Tensor& tensor) {
  if (!IsPlaced(tensor)) return tensor;
  const WithoutDeviceScope no_scope;
  return DeviceOf(tensor).CopyOut(tensor);
}

}  // namespace tapeflow::internal
