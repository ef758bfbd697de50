#include "src/ops/placement.h"

#include <algorithm>

#include "src/core/fail.h"
#include "src/core/placement.h"
#include "src/core/ragged.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/placement.h"

namespace tapeflow {
namespace internal {
namespace {

constexpr const char* kDeviceAttribute[] = {"device"};

Attribute AttributeFor(const Device& device) {
  return std::make_shared<const DeviceAttribute>(device);
}

AbstractDevice& TargetOf(const OpCall& call) {
  return *DeviceIn(call.attribute<std::shared_ptr<const Function>>(0)).shared();
}

constinit const OpDef kCopyTo = {
    .name = "CopyTo",
    .attribute_names = kDeviceAttribute,
    .infer = LikeFirstInput,
    .batch = BatchLeadingAxes,
    .run =
        [](const OpCall& call) {
          call.outputs[0] = Transfer("CopyTo", call.input(0), TargetOf(call));
        },
    .linearity = Linearity::kLinear,
    .crosses_devices = true,
};

constinit const OpDef kCopyLike = {
    .name = "CopyLike",
    .num_inputs = 2,
    .infer = LikeFirstInput,
    .batch = BatchLeadingAxes,
    .run =
        [](const OpCall& call) {
          call.outputs[0] =
              Transfer("CopyTo", call.input(0), DeviceOf(call.input(1)));
        },
    .linearity = Linearity::kInFirst,
    .crosses_devices = true,
};

Tensor SumOnto(const Tensor& x, AbstractDevice& target) {
  AbstractDevice& source = DeviceOf(x);
  if (&source == &target || source.num_components() == 0)
    return Transfer("CopyTo", x, target);
  Tensor sum;
  for (const Tensor& component : source.Unpack(x)) {
    const Tensor term = SumOnto(component, target);
    sum = sum.defined() ? Add(std::move(sum), term) : term;
  }
  return sum;
}

constinit const OpDef kCopyBack = {
    .name = "CopyBack",
    .num_inputs = 2,
    .infer = LikeFirstInput,
    .batch = BatchLeadingAxes,
    .run =
        [](const OpCall& call) {
          const WithoutDeviceScope no_scope;
          call.outputs[0] = SumOnto(call.input(0), DeviceOf(call.input(1)));
        },
    .linearity = Linearity::kInFirst,
    .crosses_devices = true,
};

TensorType InferPack(const OpCall& call, int /*output*/) {
  const AbstractDevice& device = TargetOf(call);
  if (call.inputs.empty() ||
      (device.num_components() > 0 &&
       std::ssize(call.inputs) != device.num_components())) {
    Fail("Pack", "got ", call.inputs.size(), " tensors for ", device.name(),
         ", which has ", device.num_components(), " components");
  }
  return TypeOfComponents("Pack", call.inputs);
}

constinit const OpDef kPack = {
    .name = "Pack",
    .num_inputs = kVariadic,
    .attribute_names = kDeviceAttribute,
    .infer = InferPack,
    .batch = BatchLeadingAxes,
    .run =
        [](const OpCall& call) {
          InferPack(call, 0);
          const WithoutDeviceScope no_scope;
          call.outputs[0] = TargetOf(call).Pack(call.inputs);
        },
    .linearity = Linearity::kLinear,
    .crosses_devices = true,
};

constinit const OpDef kUnpack = {
    .name = "Unpack",
    .num_outputs = kVariadic,
    .attribute_names = kDeviceAttribute,
    .infer = LikeFirstInput,
    .batch = BatchLeadingAxes,
    .run =
        [](const OpCall& call) {
          const WithoutDeviceScope no_scope;
          std::ranges::move(TargetOf(call).Unpack(call.input(0)),
                            call.outputs.begin());
        },
    .linearity = Linearity::kLinear,
    .crosses_devices = true,
};

}  // namespace

OpDefs PlacementOps() {
  return {&kCopyTo, &kCopyLike, &kCopyBack, &kPack, &kUnpack};
}

std::vector<Tensor> MapComponents(
    Inputs inputs,
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)> f) {
  const Device device(ParallelDeviceOf(inputs)->shared_from_this());
  const Attribute attribute = AttributeFor(device);
  const WithoutDeviceScope no_scope;
  const int count = device.shared()->num_components();
  std::vector<std::vector<Tensor>> rows(count);
  for (const Tensor* input : inputs) {
    std::vector<Tensor> parts(count, *input);
    // With no CopyTo, a tensor on the host gets a gradient for each component,
    // as it does from an op whose components agree in shape.
    if (input->defined() && (input->handle().level() != 0 || IsPlaced(*input)))
      Apply({kUnpack, {input}, {&attribute, 1}, absl::MakeSpan(parts)});
    for (int i = 0; i < count; ++i) rows[i].push_back(std::move(parts[i]));
  }
  for (std::vector<Tensor>& row : rows) {
    row = f(row);
    if (row.size() == rows[0].size()) continue;
    Fail("Pack", "components that differ in shape gave ", rows[0].size(),
         " and ", row.size(), " tensors; take them apart with Unpack");
  }
  std::vector<Tensor> results;
  for (size_t output = 0; output < rows[0].size(); ++output) {
    InputList parts;
    for (const std::vector<Tensor>& row : rows) parts.push_back(&row[output]);
    results.push_back(Apply(kPack, parts, {&attribute, 1}));
  }
  return results;
}

Tensor CopyLeafTo(const Tensor& x, const Device& device) {
  return Apply(kCopyTo, {&x}, {AttributeFor(device)});
}

Tensor CopyLike(const Tensor& x, const Tensor& like) {
  return Apply(kCopyLike, {&x, &like});
}

Tensor CopyBack(const Tensor& x, const Tensor& like) {
  return Apply(kCopyBack, {&x, &like});
}

}  // namespace internal

Tensor Pack(absl::Span<const Tensor> components, const Device& device) {
  return internal::Apply(internal::kPack, internal::Borrow(components),
                         {internal::AttributeFor(device)});
}

std::vector<Tensor> Unpack(const Tensor& x, const Device& device) {
  std::vector<Tensor> components(device.shared()->num_components());
  if (components.empty()) {
    internal::Fail("Unpack", device,
                   " has no components; unpack from a parallel device");
  }
  // So that the gradient of a tensor that was not there yet is a sum.
  const Tensor whole = CopyTo(x, device);
  internal::Apply({internal::kUnpack,
                   {&whole},
                   {internal::AttributeFor(device)},
                   absl::MakeSpan(components)});
  return components;
}

}  // namespace tapeflow
