#include "src/core/placement.h"

#include <algorithm>

#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/variable_handle.h"

namespace tapeflow::internal {
namespace {

absl::InlinedVector<InputLocation, 5> LocationsOf(Inputs inputs) {
  absl::InlinedVector<InputLocation, 5> locations;
  for (const Tensor* input : inputs)
    locations.push_back({&DeviceOf(*input), input->handle().assignable()});
  return locations;
}

AbstractDevice* FirstPlacedOrScope(absl::Span<const InputLocation> inputs) {
  AbstractDevice* const host = &HostDevice();
  for (const InputLocation& input : inputs) {
    if (input.device != host) return input.device;
  }
  return thread_state.device != nullptr ? thread_state.device : host;
}

// An op with bodies may take variables too, but is placed like a pure op.
bool RunsWhereItsVariablesAre(const OpDef& op) {
  return op.num_variables > 0 && !HoldsBody(op);
}

void CheckVariablesAreOn(const AbstractDevice& device, const OpCall& call) {
  for (int i = 0; i < call.op.num_variables; ++i) {
    CheckVariable(call, i);
    if (&DeviceOf(call.input(i)) != &device) {
      FailWith(ErrorCode::kFailedPrecondition, call.op.name,
               "needs its variables on one device, got ", device.name(),
               " and ", DeviceOf(call.input(i)).name());
    }
  }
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
  return *FirstPlacedOrScope(LocationsOf(inputs));
}

OpPlacement PlaceOp(const OpDef& op, absl::Span<const InputLocation> inputs) {
  const AbstractDevice* const host = &HostDevice();
  OpPlacement placement = {RunsWhereItsVariablesAre(op)
                               ? inputs[0].device
                               : FirstPlacedOrScope(inputs)};
  // With a predicate on the host, all components choose the same branch.
  const bool runs_one_body =
      op.control == Control::kCall ||
      (op.control == Control::kBranch && inputs[0].device == host);
  for (const InputLocation& input : inputs) {
    if (input.device == placement.device) continue;
    if (input.device != host || input.is_variable) {
      placement.has_input_elsewhere = true;
    } else if (runs_one_body && placement.device->num_components() > 0) {
      placement.may_leave_results_on_host = true;
    }
  }
  return placement;
}

void ExecutePlaced(const OpCall& call) {
  if (call.op.crosses_devices) return call.op.run(call);
  if (!NeedsPlacement(call.inputs)) return ExecuteOnHost(call);
  const OpPlacement placement = PlaceOp(call.op, LocationsOf(call.inputs));
  // These ops' `run` applies other ops, each of which is placed in its turn.
  if (call.op.control == Control::kRuleOnly ||
      HoldsCrossingFunction(call.attributes) ||
      (HoldsBody(call.op) &&
       (placement.has_input_elsewhere || placement.may_leave_results_on_host)))
    return call.op.run(call);
  AbstractDevice& device = *placement.device;
  if (RunsWhereItsVariablesAre(call.op)) CheckVariablesAreOn(device, call);
  const WithoutDeviceScope no_scope;
  InputList inputs(call.inputs.begin(), call.inputs.end());
  absl::InlinedVector<Tensor, 5> copies(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!IsPlaced(*inputs[i]) || &DeviceOf(*inputs[i]) == &device) continue;
    copies[i] = CopyImplicitly(call.op.name, *inputs[i], device);
    inputs[i] = &copies[i];
  }
  device.Execute(call.With(inputs, call.donated));
}

Tensor Transfer(const char* who, const Tensor& tensor, AbstractDevice& device) {
  AbstractDevice& source = DeviceOf(tensor);
  if (&source == &device) return tensor;
  if (source.num_components() > 0) RefuseComponents(who, source, device);
  const WithoutDeviceScope no_scope;
  return device.CopyFrom(tensor);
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
