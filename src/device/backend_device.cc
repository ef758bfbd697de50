#include "src/device/backend_device.h"

#include <bit>
#include <cstdint>
#include <utility>

#include "src/core/fork.h"
#include "src/core/hooks.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/core/variable_handle.h"
#include "src/graph/device_function.h"

namespace tapeflow::internal {
namespace {

class HostAsDevice final : public AbstractDevice {
 public:
  HostAsDevice() : AbstractDevice(HostTag{}) {}

  void Execute(const OpCall& call) override { ExecuteOnHost(call); }
  void Run(const SharedFunction& function, Inputs inputs,
           absl::Span<Tensor> outputs) override {
    function->CompiledFor(HostBackend()).Run(inputs, outputs);
  }
  Tensor NewVariable(const Tensor& initial) override {
    return Tensor(new VariableHandle(Compact(initial)));
  }
  Tensor CopyIn(const Tensor& on_host) override { return on_host; }
  Tensor CopyOut(const Tensor& on_device) override { return on_device; }
};

class PlacedBuffer final : public PlacedHandle {
 public:
  PlacedBuffer(AbstractDevice& device, Tensor buffer)
      : PlacedHandle(device, buffer.type(), buffer.handle().assignable()),
        buffer_(std::move(buffer)) {}

  // For a variable, this is the VariableHandle that holds its buffer.
  const Tensor& buffer() const { return buffer_; }

 private:
  Tensor buffer_;
};

class BackendDevice final : public AbstractDevice {
 public:
  BackendDevice(std::string name, Backend& backend,
                std::shared_ptr<PlacementPolicy> policy)
      : AbstractDevice(std::move(name), std::move(policy)), backend_(backend) {}

  // CheckNumerics inspects values with ops, so it gets the placed tensors.
  void Execute(const OpCall& call) override {
    const OpHook check = NumericsHook();
    if (check == nullptr) return ExecuteOnBuffers(call);
    check(call, [&](const OpCall& checked) { ExecuteOnBuffers(checked); });
  }

  void Run(const SharedFunction& function, Inputs inputs,
           absl::Span<Tensor> outputs) override {
    OnBuffers(inputs, outputs, [&](Inputs buffers) {
      function->CompiledFor(backend_).Run(buffers, outputs);
    });
  }

  Tensor NewVariable(const Tensor& initial) override {
    Tensor variable;
    OnBuffers({&initial}, {&variable, 1}, [&](Inputs buffers) {
      variable = Tensor(new VariableHandle(Compact(*buffers[0], backend_)));
    });
    return variable;
  }

  Tensor CopyIn(const Tensor& on_host) override {
    return Wrap(CopyBetween("CopyTo", HostBackend(), on_host, backend_));
  }

  Tensor CopyOut(const Tensor& on_device) override {
    if (!IsPlaced(on_device)) return on_device;
    return CopyBetween("CopyTo", backend_, BufferOf(on_device), HostBackend());
  }

  Tensor CopyFrom(const Tensor& elsewhere) override {
    const auto* source = dynamic_cast<BackendDevice*>(&DeviceOf(elsewhere));
    if (source == nullptr) return AbstractDevice::CopyFrom(elsewhere);
    return Wrap(
        CopyBetween("CopyTo", source->backend_, BufferOf(elsewhere), backend_));
  }

  void SynchronizeStreams() override { backend_.Synchronize(); }

 private:
  static const Tensor& BufferOf(const Tensor& placed) {
    return As<PlacedBuffer>(placed).buffer();
  }

  Tensor Wrap(Tensor buffer) {
    return Tensor(new PlacedBuffer(*this, std::move(buffer)));
  }

  // The buffer of a donated input is donated in turn if only the caller holds
  // the input. If the back end takes it, the input becomes undefined, as it
  // does on the host.
  void ExecuteOnBuffers(const OpCall& call) {
    uint32_t donated = 0;
    for (uint32_t left = call.donated; left != 0; left &= left - 1) {
      const int i = std::countr_zero(left);
      if (IsPlaced(call.input(i)) && call.input(i).handle().unique())
        donated |= 1U << i;
    }
    OnBuffers(call.inputs, call.outputs, [&](Inputs buffers) {
      const OpCall own = call.With(buffers, donated);
      CheckingNumerics() ? backend_.Execute(own)
                         : ExecuteProfiled(backend_, own);
    });
    for (; donated != 0; donated &= donated - 1) {
      auto& input = const_cast<Tensor&>(call.input(std::countr_zero(donated)));
      if (input.defined() && !BufferOf(input).defined()) input = Tensor();
    }
  }

  // Calls `work` on the buffers of `inputs`, of which those on the host are
  // copied in first. Then wraps the buffers that it has left in `outputs`.
  template <class Work>
  void OnBuffers(Inputs inputs, absl::Span<Tensor> outputs, const Work& work) {
    InputList buffers(inputs.begin(), inputs.end());
    TensorList copies(&backend_ == &HostBackend() ? 0 : inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (IsPlaced(*inputs[i])) {
        buffers[i] = &BufferOf(*inputs[i]);
      } else if (!copies.empty()) {
        copies[i] = CopyBetween("CopyTo", HostBackend(), *inputs[i], backend_);
        buffers[i] = &copies[i];
      }
    }
    work(buffers);
    for (Tensor& output : outputs) output = Wrap(std::move(output));
  }

  Backend& backend_;
};

}  // namespace

SharedDevice MakeBackendDevice(std::string name, Backend& backend,
                               std::shared_ptr<PlacementPolicy> policy) {
  return std::make_shared<BackendDevice>(std::move(name), backend,
                                         std::move(policy));
}

AbstractDevice& DeviceOfHost() {
  return *Singleton([] { return std::make_shared<HostAsDevice>(); });
}

}  // namespace tapeflow::internal
