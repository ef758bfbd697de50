// What a device is: a place where tensors live and ops run. It stands for a
// back end (backend.h), or else passes its work on to other devices, to a
// worker or to a user's hooks. Nothing above this interface assumes that a
// tensor's elements are in host memory.

#ifndef TAPEFLOW_SRC_CORE_DEVICE_H_
#define TAPEFLOW_SRC_CORE_DEVICE_H_

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "src/core/built_ins.h"
#include "src/core/fork.h"
#include "src/core/op.h"
#include "tapeflow/core/device.h"

namespace tapeflow::internal {

class DeviceFunction;
using SharedFunction = std::shared_ptr<const DeviceFunction>;

// A context's answer to an op whose inputs are on different devices.
class PlacementPolicy {
 public:
  using Warn = std::function<void(const std::string&)>;

  // Without `warn`, warnings go to standard error.
  explicit PlacementPolicy(Placement placement, Warn warn = nullptr)
      : placement_(placement), warn_(std::move(warn)) {}

  // Throws or warns before `op` copies an input between these devices.
  void Consult(const char* op, const std::string& from, const std::string& to);
  // Gives a warning to the context's user.
  void Report(const std::string& warning) const;

 private:
  const Placement placement_;
  const Warn warn_;
  Mutex mutex_;
  std::set<std::string> warned_;
};

// Any thread may call any member at any time. Each is called with no
// DeviceScope in force, and with concrete tensors only.
class AbstractDevice : public std::enable_shared_from_this<AbstractDevice> {
 public:
  AbstractDevice(const AbstractDevice&) = delete;
  AbstractDevice& operator=(const AbstractDevice&) = delete;
  virtual ~AbstractDevice() = default;

  const std::string& name() const { return name_; }
  const std::shared_ptr<PlacementPolicy>& policy() const { return policy_; }

  // For the next three, each input is on this device or on the host, except
  // that a variable is always on this device. The results are on this device.
  virtual void Execute(const OpCall& call) = 0;
  virtual void Run(const SharedFunction& function, Inputs inputs,
                   absl::Span<Tensor> outputs) = 0;
  virtual Tensor NewVariable(const Tensor& initial) = 0;

  // Copies from the host, to the host, and from another device, which by
  // default goes through the host. None of them gets a variable.
  virtual Tensor CopyIn(const Tensor& on_host) = 0;
  virtual Tensor CopyOut(const Tensor& on_device) = 0;
  virtual Tensor CopyFrom(const Tensor& elsewhere);

  // Waits for the streams of the back ends on which this device computes.
  virtual void SynchronizeStreams() {}

  // The device that holds the elements of one of this device's tensors.
  virtual AbstractDevice& BackingOf(const Tensor& /*on_device*/) {
    return *this;
  }

  // Above 0 for a device that runs each op once for each component of its
  // tensors. CopyIn then repeats its tensor, and CopyOut throws unless the
  // components agree.
  virtual int num_components() const { return 0; }
  // Pack takes components that may be anywhere. By default Pack and Unpack
  // throw.
  virtual Tensor Pack(Inputs components);
  virtual std::vector<Tensor> Unpack(const Tensor& on_device);

 protected:
  // A null `policy` copies silently.
  AbstractDevice(std::string name, std::shared_ptr<PlacementPolicy> policy);
  // For the host, which does not set `devices_in_use` as any other device does.
  struct HostTag {};
  explicit AbstractDevice(HostTag tag);

 private:
  std::string name_;
  std::shared_ptr<PlacementPolicy> policy_;
};

using SharedDevice = std::shared_ptr<AbstractDevice>;

// The base of every handle on a device other than the host.
class PlacedHandle : public AbstractTensorHandle {
 public:
  AbstractDevice& device() const { return *device_; }

 protected:
  PlacedHandle(AbstractDevice& device, const TensorType& type, bool is_variable)
      : AbstractTensorHandle(HandleKind::kPlaced, type, 0, is_variable),
        device_(device.shared_from_this()) {}

 private:
  SharedDevice device_;
};

inline bool IsPlaced(const Tensor& tensor) {
  return tensor.handle().kind() == HandleKind::kPlaced;
}

// The host behind the same interface. It is never destroyed.
inline AbstractDevice& HostDevice() { return kBuiltIns.host_device(); }

// The device of a concrete tensor.
inline AbstractDevice& DeviceOf(const Tensor& tensor) {
  return IsPlaced(tensor)
             ? static_cast<const PlacedHandle&>(tensor.handle()).device()
             : HostDevice();
}

// "/job:localhost/replica:0/task:0/device:" and then "CPU:0", for instance.
std::string LocalDeviceName(const std::string& type_and_index);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_DEVICE_H_
