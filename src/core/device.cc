#include "src/core/device.h"

#include <cstdio>
#include <ostream>

#include "src/core/fail.h"
#include "src/core/placement.h"

namespace tapeflow {
namespace internal {

void PlacementPolicy::Consult(const char* op, const std::string& from,
                              const std::string& to) {
  if (placement_ == Placement::kSilent) return;
  if (placement_ == Placement::kExplicit) {
    FailWith(ErrorCode::kFailedPrecondition, op, "runs on ", to,
             " but has an input on ", from,
             ", and placement is explicit; move the input with CopyTo");
  }
  const std::string warning =
      Text(op, ": copied an input from ", from, " to ", to);
  {
    const std::lock_guard lock(mutex_);
    if (!warned_.insert(warning).second) return;
  }
  Report(warning);
}

void PlacementPolicy::Report(const std::string& warning) const {
  if (warn_) return warn_(warning);
  std::fprintf(stderr, "tapeflow: %s\n", warning.c_str());
}

AbstractDevice::AbstractDevice(std::string name,
                               std::shared_ptr<PlacementPolicy> policy)
    : name_(std::move(name)), policy_(std::move(policy)) {
  if (policy_ == nullptr)
    policy_ = std::make_shared<PlacementPolicy>(Placement::kSilent);
  devices_in_use.store(true, std::memory_order_relaxed);
}

AbstractDevice::AbstractDevice(HostTag /*tag*/)
    : name_(LocalDeviceName("CPU:0")),
      policy_(std::make_shared<PlacementPolicy>(Placement::kSilent)) {}

Tensor AbstractDevice::CopyFrom(const Tensor& elsewhere) {
  return CopyIn(DeviceOf(elsewhere).CopyOut(elsewhere));
}

Tensor AbstractDevice::Pack(Inputs /*components*/) {
  FailWith(ErrorCode::kUnimplemented, "Pack", name(),
           " has no components; pack onto a parallel device");
}

std::vector<Tensor> AbstractDevice::Unpack(const Tensor& /*on_device*/) {
  FailWith(ErrorCode::kUnimplemented, "Unpack", name(),
           " has no components; unpack from a parallel device");
}

std::string LocalDeviceName(const std::string& type_and_index) {
  return "/job:localhost/replica:0/task:0/device:" + type_and_index;
}

}  // namespace internal

Device::Device() : device_(internal::HostDevice().shared_from_this()) {}

const std::string& Device::name() const { return device_->name(); }

std::ostream& operator<<(std::ostream& out, const Device& device) {
  return out << device.name();
}

DeviceScope::DeviceScope(Device device)
    : device_(std::move(device)), enclosing_(internal::thread_state.device) {
  internal::AbstractDevice* chosen = device_.shared().get();
  internal::thread_state.device =
      chosen == &internal::HostDevice() ? nullptr : chosen;
}

DeviceScope::~DeviceScope() { internal::thread_state.device = enclosing_; }

}  // namespace tapeflow
