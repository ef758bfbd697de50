#include "src/device/cpu_device.h"

#include <utility>

#include "src/core/level.h"

namespace tapeflow::internal {
namespace {

class CpuHandle final : public PlacedHandle {
 public:
  CpuHandle(AbstractDevice& device, Tensor on_host)
      : PlacedHandle(device, on_host.type(), on_host.handle().assignable()),
        on_host_(std::move(on_host)) {}

  const Tensor& on_host() const { return on_host_; }

 private:
  Tensor on_host_;
};

class CpuDevice final : public AbstractDevice {
 public:
  CpuDevice(std::string name, std::shared_ptr<PlacementPolicy> policy)
      : AbstractDevice(std::move(name), std::move(policy)) {}

  void Execute(const OpCall& call) override {
    HostDevice().Execute(call.With(Unwrapped(call.inputs)));
    WrapAll(call.outputs);
  }

  void Run(const SharedFunction& function, Inputs inputs,
           absl::Span<Tensor> outputs) override {
    HostDevice().Run(function, Unwrapped(inputs), outputs);
    WrapAll(outputs);
  }

  Tensor NewVariable(const Tensor& initial) override {
    return CopyIn(HostDevice().NewVariable(Unwrapped(initial)));
  }

  Tensor CopyIn(const Tensor& on_host) override {
    return Tensor(new CpuHandle(*this, on_host));
  }

  Tensor CopyOut(const Tensor& on_device) override {
    return Unwrapped(on_device);
  }

 private:
  static const Tensor& Unwrapped(const Tensor& tensor) {
    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter)
    return IsPlaced(tensor) ? As<CpuHandle>(tensor).on_host() : tensor;
  }

  static InputList Unwrapped(Inputs inputs) {
    InputList on_host;
    for (const Tensor* input : inputs) on_host.push_back(&Unwrapped(*input));
    return on_host;
  }

  void WrapAll(absl::Span<Tensor> outputs) {
    for (Tensor& output : outputs) output = CopyIn(output);
  }
};

}  // namespace

SharedDevice MakeCpuDevice(std::string name,
                           std::shared_ptr<PlacementPolicy> policy) {
  return std::make_shared<CpuDevice>(std::move(name), std::move(policy));
}

}  // namespace tapeflow::internal
