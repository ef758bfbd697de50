#include "src/ops/collective/placement.h"

#include <algorithm>

#include "src/core/fail.h"
#include "src/core/placement.h"
#include "src/core/ragged.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/placement.h"

namespace tapeflow {
namespace internal {
namespace {

auto AttributeFor(const Device& device, bool by_user = true) {
  return std::make_shared<const DeviceAttribute>(device, by_user);
}

AbstractDevice& TargetOf(const OpCall& call) {
  return *AttributesOf<PlacementAttributes>(call).device->device.shared();
}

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

}  // namespace

constinit const Schema<PlacementAttributes> kCopyTo({
    .name = "CopyTo",
    .infer = LikeFirstInput,
    .batch = BatchLeadingAxes,
    .run =
        [](const OpCall& call) {
          call.outputs[0] = Transfer("CopyTo", call.input(0), TargetOf(call));
        },
    .linearity = Linearity::kLinear,
    .crosses_devices = true,
    .takes_complex = true,
    .takes_narrow = true,
});

constinit const OpDef kCopyLike = {
    .name = "CopyLike",
    .num_inputs = 2,
    .infer = LikeFirstInput,
    .batch = BatchLeadingAxes,
    .run =
        [](const OpCall& call) {
          AbstractDevice& from = DeviceOf(call.input(0));
          AbstractDevice& to = DeviceOf(call.input(1));
          if (&from != &to && from.num_components() > 0) {
            FailWith(ErrorCode::kFailedPrecondition, "CopyTo", "a ",
                     call.input(1).type(), " tensor on ", to.name(),
                     " got a derivative for each component of ", from.name(),
                     ", in a function that also copies, packs or unpacks. "
                     "Bring it in with CopyTo for each use");
          }
          call.outputs[0] = Transfer("CopyTo", call.input(0), to);
        },
    .linearity = Linearity::kInFirst,
    .crosses_devices = true,
    .takes_complex = true,
    .takes_narrow = true,
};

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
    .takes_complex = true,
    .takes_narrow = true,
};

constinit const Schema<PlacementAttributes> kPack({
    .name = "Pack",
    .num_inputs = kVariadic,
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
    .takes_complex = true,
    .takes_narrow = true,
});

constinit const Schema<PlacementAttributes> kUnpack({
    .name = "Unpack",
    .num_outputs = kVariadic,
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
    .takes_complex = true,
    .takes_narrow = true,
});

void AddPlacementOps(OpRegistry& ops) {
  ops.Add({&kCopyTo, &kCopyLike, &kCopyBack, &kPack, &kUnpack});
}

std::vector<Tensor> MapComponents(Inputs inputs, ListFunction f) {
  const Device device(ParallelDeviceOf(inputs)->shared_from_this());
  const auto attributes = ToList(
      PlacementAttributes{AttributeFor(device, /*by_user=*/false).get()});
  const WithoutDeviceScope no_scope;
  const int count = device.shared()->num_components();
  std::vector<std::vector<Tensor>> rows(count);
  for (const Tensor* input : inputs) {
    std::vector<Tensor> parts(count, *input);
    // With no CopyTo, a tensor on the host gets a gradient for each component,
    // as it does from an op whose components agree in shape.
    if (input->defined() && (input->handle().level() != 0 || IsPlaced(*input)))
      Apply({kUnpack, {input}, attributes, absl::MakeSpan(parts)});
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
    results.push_back(Apply(kPack, parts, attributes));
  }
  return results;
}

Tensor CopyLeafTo(const Tensor& x, const Device& device) {
  return Apply(kCopyTo, {&x}, {AttributeFor(device).get()});
}

std::vector<Tensor> UnpackFrom(const PlacementAttributes& attributes,
                               const Tensor& x) {
  std::vector<Tensor> components(
      attributes.device->device.shared()->num_components());
  // So that the gradient of a tensor that was not there yet is a sum.
  const Tensor whole = Apply(kCopyTo, {&x}, attributes);
  Apply({kUnpack, {&whole}, ToList(attributes), absl::MakeSpan(components)});
  return components;
}

Tensor CopyLike(const Tensor& x, const Tensor& like) {
  return Apply(kCopyLike, {&x, &like});
}

Tensor CopyBack(const Tensor& x, const Tensor& like) {
  return Apply(kCopyBack, {&x, &like});
}

// An op that stays on one device, so that a traced step is not cut here.
Tensor SeedBeside(const Tensor& seed, const Tensor& target) {
  const WithoutDeviceScope no_scope;
  return Where(Scalar(true), seed, StopGradient(target));
}

}  // namespace internal

Tensor Pack(absl::Span<const Tensor> components, const Device& device) {
  return Apply(internal::kPack, internal::Borrow(components),
               {internal::AttributeFor(device).get()});
}

std::vector<Tensor> Unpack(const Tensor& x, const Device& device) {
  if (device.shared()->num_components() == 0) {
    internal::Fail("Unpack", device,
                   " has no components; unpack from a parallel device");
  }
  return internal::UnpackFrom({internal::AttributeFor(device).get()}, x);
}

}  // namespace tapeflow
