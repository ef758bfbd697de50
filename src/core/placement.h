// Where an op runs, and how its inputs get there.

#ifndef TAPEFLOW_SRC_CORE_PLACEMENT_H_
#define TAPEFLOW_SRC_CORE_PLACEMENT_H_

#include <atomic>
#include <memory>
#include <utility>

#include "src/core/host.h"
#include "src/core/level.h"
#include "src/core/op.h"

namespace tapeflow::internal {

// Set for good once a device other than the host is made. Until then nothing
// asks where a tensor is.
extern constinit std::atomic<bool> devices_in_use;

inline bool DevicesInUse() {
  return devices_in_use.load(std::memory_order_relaxed);
}

// Sets any DeviceScope aside for as long as it lives.
class WithoutDeviceScope {
 public:
  WithoutDeviceScope() : scope_(std::exchange(thread_state.device, nullptr)) {}
  WithoutDeviceScope(const WithoutDeviceScope&) = delete;
  WithoutDeviceScope& operator=(const WithoutDeviceScope&) = delete;
  ~WithoutDeviceScope() { thread_state.device = scope_; }

 private:
  AbstractDevice* scope_;
};

// Sets aside any DeviceScope, running trace and ambient level. Code that the
// library reaches while its caller traces, such as a device or a pass, is no
// part of that trace.
class OutsideTransforms {
  const ScopedLevel tracer_{thread_state.tracer, nullptr};
  const ScopedLevel ambient_{thread_state.ambient, nullptr};
  const WithoutDeviceScope no_scope_;
};

inline bool HoldsBody(const OpDef& op) {
  return op.control != Control::kNone && op.control != Control::kRuleOnly;
}

// Whether a body among these attributes holds an op that crosses devices. The
// caller then runs the op that has the body, and no device sees it whole.
bool HoldsCrossingFunction(Attributes attributes);

// Whether an op with this attribute sums its gradient over a parallel device.
inline bool SumsComponents(const Attribute& attribute) {
  const auto* held = std::get_if<std::shared_ptr<const Function>>(&attribute);
  return held != nullptr && *held != nullptr && (*held)->sums_components();
}

// Whether any of `inputs` is placed, or a scope would place what they give.
bool NeedsPlacement(Inputs inputs);

// The device of the first placed input, or else of the scope, or else the host.
AbstractDevice& DeviceFor(Inputs inputs);

// All that the rules of placement ask about an input.
struct InputLocation {
  AbstractDevice* device;
  bool is_variable;
};

struct OpPlacement {
  AbstractDevice* device;
  // The device cannot take some input as it is: that is placed on another
  // device, or is a variable of the host.
  bool has_input_elsewhere = false;
  // The device is parallel, and the op runs one body once, with some inputs on
  // the host. What the body computes from those alone must stay on the host, or
  // a later CopyTo would no longer sum its gradient over the components.
  bool may_leave_results_on_host = false;
};

// The rules of placement, which eager ops and traced functions both follow. An
// effect runs where its variables are, and any other op as DeviceFor says.
OpPlacement PlaceOp(const OpDef& op, absl::Span<const InputLocation> inputs);

// Runs an op where PlaceOp says, after copying there the inputs that need it.
void ExecutePlaced(const OpCall& call);

// Runs an op whose inputs are all concrete.
inline void Execute(const OpCall& call) {
  DevicesInUse() ? ExecutePlaced(call) : ExecuteOnHost(call);
}

// `tensor`, which is no variable, on `device`. Errors name `who`.
Tensor Transfer(const char* who, const Tensor& tensor, AbstractDevice& device);

// `on_host`, moved to the device of the scope if there is one.
Tensor PlaceNew(Tensor on_host);

// The elements of a concrete tensor that is no variable, in host memory.
Tensor OnHost(const Tensor& tensor);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_PLACEMENT_H_
