#include "src/core/backend.h"

#include "src/core/hooks.h"
#include "src/core/host.h"
#include "src/core/level.h"

namespace tapeflow::internal {
namespace {

Tensor CopyInNew(const char* who, const TensorType& type, const void* source,
                 Backend& backend) {
  Tensor buffer = backend.Allocate(who, type);
  backend.CopyIn(source, buffer);
  return buffer;
}

}  // namespace

constinit std::atomic<OpHook> profiler_hook = nullptr;
constinit std::atomic<OpHook> numerics_hook = nullptr;

Tensor FromMemory(const char* who, const TensorType& type, const void* source) {
  return CopyInNew(who, type, source, HostBackend());
}

Tensor CopyBetween(const char* who, Backend& from, const Tensor& buffer,
                   Backend& to) {
  if (&from == &to) return buffer;
  if (Tensor copy = to.CopyFrom(who, from, buffer); copy.defined()) return copy;
  const Tensor dense = &from == &HostBackend() && As<HostHandle>(buffer).dense()
                           ? buffer
                           : HostBackend().CopyFrom(who, from, buffer);
  return CopyInNew(who, dense.type(), As<HostHandle>(dense).data(), to);
}

void ExecuteProfiled(Backend& backend, const OpCall& call) {
  const OpHook profile = ProfilerHook();
  if (profile == nullptr) return backend.Execute(call);
  profile(call, [&](const OpCall& timed) { backend.Execute(timed); });
}

void ExecuteOnHostWithHooks(const OpCall& call) {
  const OpHook check = NumericsHook();
  if (check == nullptr) return ExecuteProfiled(HostBackend(), call);
  check(call, [](const OpCall& checked) { HostBackend().Execute(checked); });
}

}  // namespace tapeflow::internal
