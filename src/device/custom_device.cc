#include "tapeflow/device/custom_device.h"

#include <mutex>
#include <utility>

#include "absl/functional/function_ref.h"
#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/placement.h"
#include "src/core/ragged.h"
#include "src/core/read.h"
#include "src/core/variable_handle.h"
#include "src/graph/device_function.h"
#include "src/graph/subgraph.h"
#include "src/ops/checks.h"
#include "src/transforms/flat.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow {
namespace internal {
namespace {

using SharedCustomTensor = std::shared_ptr<const CustomTensor>;

class CustomHandle final : public PlacedHandle {
 public:
  CustomHandle(AbstractDevice& device, SharedCustomTensor held,
               bool is_variable = false)
      : PlacedHandle(device, held->type, is_variable), value(std::move(held)) {}

  // It changes only if this is a variable, and then under the device's lock.
  mutable SharedCustomTensor value;
};

const SharedCustomTensor& CustomValueOf(const Tensor& tensor) {
  return As<CustomHandle>(tensor).value;
}

// Whether the types are equal, but for sizes that either leaves unknown.
bool TypesAgree(const TensorType& a, const TensorType& b) {
  return a.dtype == b.dtype && MayEqual(a.shape, b.shape);
}

bool IsTypeAndIndex(std::string_view name) {
  const size_t colon = name.find(':');
  return colon > 0 && colon != name.npos && colon + 1 < name.size() &&
         name.find('/') == name.npos &&
         name.find_first_not_of("0123456789", colon + 1) == name.npos;
}

}  // namespace

// Calls a user's hooks, and checks what they give.
class HookedDevice final : public AbstractDevice {
 public:
  explicit HookedDevice(CustomDeviceDefinition hooks)
      : AbstractDevice(LocalDeviceName(hooks.name),
                       std::make_shared<PlacementPolicy>(hooks.placement)),
        hooks_(std::move(hooks)) {}

  void Execute(const OpCall& call) override {
    const OutsideTransforms outside;
    // Such bodies run op by op, since the hook could not pass variables on.
    if (HoldsEffects(call.op))
      return RunInScope(call.outputs, [&] { call.op.run(call); });
    if (call.op.num_variables > 0) return ExecuteEffect(call);
    std::vector<Tensor> inputs;
    inputs.reserve(call.inputs.size());
    for (const Tensor* input : call.inputs) inputs.push_back(Here(*input));
    const InputList borrowed = Borrow(inputs);
    const OpCall placed = call.With(borrowed);
    const DeviceOp op(placed, *this);
    std::vector<CustomTensor> results = hooks_.execute(op);
    CheckCount(call.op.name, "execute", results.size(), call.outputs.size());
    for (size_t i = 0; i < results.size(); ++i)
      Check(call.op.name, "execute", results[i], op.output_types()[i]);
    for (size_t i = 0; i < results.size(); ++i)
      call.outputs[i] = Wrap(std::move(results[i]));
  }

  // Runs the function op by op, so that the hook sees each op.
  void Run(const SharedFunction& function, Inputs inputs,
           absl::Span<Tensor> outputs) override {
    const OutsideTransforms outside;
    RunInScope(outputs, [&] { function->as_traced().Run(inputs, outputs); });
  }

  Tensor NewVariable(const Tensor& initial) override {
    return Tensor(new CustomHandle(*this, CustomValueOf(Here(initial)),
                                   /*is_variable=*/true));
  }

  Tensor CopyIn(const Tensor& on_host) override { return Wrap(Take(on_host)); }

  Tensor CopyOut(const Tensor& on_device) override {
    return OnHost(Give(*CustomValueOf(on_device)));
  }

  AbstractDevice& BackingOf(const Tensor& on_device) override {
    if (!hooks_.backing_device) return *this;
    const OutsideTransforms outside;
    const SharedCustomTensor value = [&] {
      const auto lock = Lock("backing_device");
      return CustomValueOf(on_device);
    }();
    const Device backing = hooks_.backing_device(*value);
    if (backing.shared().get() == this) return *this;
    // The caller gets a reference, and nothing else need be holding the device.
    const auto lock = Lock("backing_device");
    return **backing_devices_.insert(backing.shared()).first;
  }

  int num_components() const override { return hooks_.num_components; }

  Tensor Pack(Inputs components) override {
    if (!hooks_.pack) return AbstractDevice::Pack(components);
    const OutsideTransforms outside;
    CustomTensor whole = hooks_.pack(Copy(components));
    Check("Pack", "pack", whole, TypeOfComponents("Pack", components));
    return Wrap(std::move(whole));
  }

  std::vector<Tensor> Unpack(const Tensor& on_device) override {
    if (!hooks_.unpack) return AbstractDevice::Unpack(on_device);
    const OutsideTransforms outside;
    std::vector<Tensor> parts = hooks_.unpack(*CustomValueOf(on_device));
    CheckCount("Unpack", "unpack", parts.size(), hooks_.num_components);
    for (Tensor& part : parts)
      part = Elsewhere("Unpack", "unpack", part, on_device.type());
    return parts;
  }

  CustomTensor Take(const Tensor& tensor) const {
    const OutsideTransforms outside;
    CustomTensor copy = hooks_.copy_in(tensor);
    Check("CopyTo", "copy_in", copy, tensor.type());
    return copy;
  }

  Tensor Give(const CustomTensor& tensor) const {
    const OutsideTransforms outside;
    return Elsewhere("CopyTo", "copy_out", hooks_.copy_out(tensor),
                     tensor.type);
  }

 private:
  Tensor Wrap(CustomTensor tensor) {
    return Tensor(new CustomHandle(
        *this, std::make_shared<const CustomTensor>(std::move(tensor))));
  }

  std::unique_lock<RobustMutex> Lock(const char* who) {
    std::unique_lock lock(mutex_);
    if (!mutex_.was_abandoned()) return lock;
    FailWith(
        ErrorCode::kFailedPrecondition, who,
        "another thread was using the variables of ", name(),
        " when this process was forked; make the device again in the child");
  }

  Tensor Here(const Tensor& tensor) {
    return IsPlaced(tensor) ? tensor : CopyIn(tensor);
  }

  // Calls `run` with this device as the scope, then moves its `outputs` here.
  void RunInScope(absl::Span<Tensor> outputs, absl::FunctionRef<void()> run) {
    {
      const DeviceScope scope{Device(shared_from_this())};
      run();
    }
    for (Tensor& output : outputs) output = Here(output);
  }

  // A variable only names one tensor after another, so it needs no hook.
  void ExecuteEffect(const OpCall& call) {
    InferTypes(call);
    const auto lock = Lock(call.op.name);
    if (call.op.expand != nullptr) return call.op.expand(call);
    SharedCustomTensor& held = As<CustomHandle>(call.input(0)).value;
    if (&call.op == &kReadVariable) {
      call.outputs[0] = Tensor(new CustomHandle(*this, held));
    } else if (&call.op == &kAssign) {
      held = CustomValueOf(Here(call.input(1)));
    } else {
      FailWith(ErrorCode::kUnimplemented, call.op.name, "cannot run on ",
               name());
    }
  }

  template <class... Parts>
  [[noreturn]] void Blame(const char* op, const char* hook,
                          const Parts&... parts) const {
    Fail(op, "the ", hook, " hook of ", name(), " gave ", parts...);
  }

  void CheckCount(const char* op, const char* hook, size_t count,
                  size_t expected) const {
    if (count != expected)
      Blame(op, hook, count, " tensors, and must give ", expected);
  }

  void CheckType(const char* op, const char* hook, const TensorType& type,
                 const TensorType& expected) const {
    if (!TypesAgree(type, expected))
      Blame(op, hook, type, ", and must give ", expected);
  }

  void Check(const char* op, const char* hook, const CustomTensor& tensor,
             const TensorType& expected) const {
    if (!tensor.data.has_value()) Blame(op, hook, "a tensor with no data");
    CheckType(op, hook, tensor.type, expected);
    if (tensor.type != expected && !HasUnknownSize(expected.shape))
      Blame(op, hook, tensor.type, ", and must give ", expected);
  }

  // The value of a tensor that a hook gave, which must be on another device.
  Tensor Elsewhere(const char* op, const char* hook, const Tensor& tensor,
                   const TensorType& expected) const {
    if (!tensor.defined()) Blame(op, hook, "an undefined tensor");
    CheckType(op, hook, tensor.type(), expected);
    Tensor value = ConcreteValue(tensor, op);
    if (&DeviceOf(value) == this) Blame(op, hook, "a tensor of that device");
    return value;
  }

  const CustomDeviceDefinition hooks_;
  // Held for a whole effect, whose expansion takes it again.
  RobustMutex mutex_;
  std::set<SharedDevice> backing_devices_;
};

}  // namespace internal

DeviceOp::DeviceOp(const internal::OpCall& call,
                   const internal::HookedDevice& device)
    : AttributeReader(call.op, call.attributes), call_(call), device_(device) {
  const auto types = internal::InferTypes(call);
  output_types_.assign(types.begin(), types.end());
}

std::string_view DeviceOp::name() const { return op().name; }

int DeviceOp::num_inputs() const {
  return static_cast<int>(call_.inputs.size());
}

const CustomTensor& DeviceOp::input(int i) const {
  return *internal::CustomValueOf(
      call_.input(Checked(i, call_.inputs.size(), "input")));
}

absl::Span<const char* const> DeviceOp::attribute_names() const {
  return op().attribute_names;
}

std::vector<CustomTensor> DeviceOp::RunOn(const Device& device) const {
  std::vector<Tensor> inputs(call_.inputs.size());
  for (int i = 0; i < num_inputs(); ++i) inputs[i] = device_.Give(input(i));
  std::vector<CustomTensor> results;
  results.reserve(output_types_.size());
  for (const Tensor& result : RunOn(device, inputs))
    results.push_back(device_.Take(result));
  return results;
}

std::vector<Tensor> DeviceOp::RunOn(const Device& device,
                                    absl::Span<const Tensor> inputs) const {
  const char* who = op().name;
  internal::AbstractDevice& target = *device.shared();
  if (&target == &device_)
    internal::Fail(who, device, " cannot pass an op on to itself");
  if (std::ssize(inputs) != num_inputs())
    internal::Fail(who, "takes ", num_inputs(), " inputs, got ", inputs.size());
  const internal::OutsideTransforms outside;
  std::vector<Tensor> there(inputs.size());
  for (int i = 0; i < num_inputs(); ++i) {
    if (!internal::TypesAgree(inputs[i].type(), input(i).type)) {
      internal::Fail(who, "input ", i, " is ", input(i).type,
                     ", and was passed on as ", inputs[i].type());
    }
    there[i] = internal::Transfer(who, internal::ConcreteValue(inputs[i], who),
                                  target);
  }
  std::vector<Tensor> outputs(output_types_.size());
  target.Execute(
      {op(), internal::Borrow(there), attributes(), absl::MakeSpan(outputs)});
  return outputs;
}

Device MakeCustomDevice(CustomDeviceDefinition definition) {
  const auto refuse = [&](const char* need) {
    internal::Fail("MakeCustomDevice", "'", definition.name, "' needs ", need);
  };
  if (!internal::IsTypeAndIndex(definition.name) ||
      definition.name.starts_with("CPU:"))
    refuse("a name like 'LOG:0', of any type but CPU");
  if (!definition.copy_in || !definition.copy_out || !definition.execute)
    refuse("the hooks copy_in, copy_out and execute");
  if ((definition.num_components != 0 || definition.pack ||
       definition.unpack) &&
      (definition.num_components < 1 || !definition.pack || !definition.unpack))
    refuse("pack, unpack and num_components above 0, or none of them");
  return Device(
      std::make_shared<internal::HookedDevice>(std::move(definition)));
}

}  // namespace tapeflow
