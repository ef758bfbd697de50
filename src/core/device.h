// Where concrete tensors live. Nothing above this interface assumes that their
// elements are in host memory.

#ifndef TAPEFLOW_SRC_CORE_DEVICE_H_
#define TAPEFLOW_SRC_CORE_DEVICE_H_

#include <memory>
#include <string_view>

#include "src/core/op.h"
#include "src/core/origin.h"
#include "src/core/profile.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

class Device {
 public:
  virtual ~Device() = default;

  virtual std::string_view name() const = 0;
  // Checks and runs an op whose inputs are all concrete.
  virtual void Execute(const OpCall& call) = 0;
  // Both copy dense row-major elements. `who` is named if memory runs out.
  virtual Tensor CopyFromHost(const char* who, const TensorType& type,
                              const void* source) = 0;
  virtual void CopyToHost(const Tensor& tensor, void* destination) = 0;
  // The same values in storage of their own size, so that keeping them does not
  // keep the rest of a larger tensor.
  virtual Tensor Compact(const Tensor& tensor) = 0;
};

// The base of every handle at level 0.
class ConcreteHandle : public AbstractTensorHandle {
 public:
  Device& device() const { return *device_; }

 protected:
  ConcreteHandle(HandleKind kind, const TensorType& type, Device& device)
      : AbstractTensorHandle(kind, type, 0, kind == HandleKind::kVariable),
        device_(&device) {}

 private:
  Device* device_;
};

// The devices that a program can use.
class Context {
 public:
  // The context of a program that never names one: a single CPU device. It is
  // never destroyed.
  static Context& Default();

  // Where new tensors go, and where an op with no input runs.
  Device& default_device() const { return *default_device_; }

 private:
  explicit Context(std::unique_ptr<Device> device)
      : default_device_(std::move(device)) {}

  std::unique_ptr<Device> default_device_;
};

// The device that runs a call whose inputs are all concrete.
inline Device& DeviceOf(const OpCall& call) {
  if (call.inputs.empty()) return Context::Default().default_device();
  return static_cast<const ConcreteHandle&>(call.input(0).handle()).device();
}

// Defined with CheckNumerics.
void ExecuteChecked(const OpCall& call);

inline void Execute(const OpCall& call) {
  if (CheckingNumerics()) return ExecuteChecked(call);
  if (Profiling())
    return RunProfiled(call, [&] { DeviceOf(call).Execute(call); });
  DeviceOf(call).Execute(call);
}

// Defined with the CPU's kernels.
std::unique_ptr<Device> MakeCpuDevice();

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_DEVICE_H_
