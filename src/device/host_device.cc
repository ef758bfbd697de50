#include <memory>

#include "src/core/device.h"
#include "src/core/fork.h"
#include "src/core/host.h"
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
    function->on_host().Run(inputs, outputs);
  }
  Tensor NewVariable(const Tensor& initial) override {
    return Tensor(new VariableHandle(Compact(initial)));
  }
  Tensor CopyIn(const Tensor& on_host) override { return on_host; }
  Tensor CopyOut(const Tensor& on_device) override { return on_device; }
};

}  // namespace

AbstractDevice& HostDevice() {
  return *Singleton([] { return std::make_shared<HostAsDevice>(); });
}

}  // namespace tapeflow::internal
