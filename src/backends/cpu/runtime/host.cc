#include "src/core/host.h"

#include <cstring>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/copy.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/built_ins.h"
#include "src/core/fail.h"
#include "src/core/float_mode.h"
#include "src/core/fork.h"
#include "src/ops/registry.h"

namespace tapeflow::internal {
namespace cpu {

KernelRegistry::KernelRegistry() : kernels_(BuiltInOps().size()) {
  kBuiltIns.add_kernels(*this);
}

const KernelRegistry& BuiltInKernels() {
  return Singleton([] { return KernelRegistry(); });
}

}  // namespace cpu

void RunKernel(const OpCall& call) {
  const DefaultFloatMode mode;
  if (const cpu::Kernel kernel = cpu::BuiltInKernels().Find(call.op))
    return kernel(call);
  if (call.op.run != nullptr) return call.op.run(call);
  if (call.op.expand != nullptr) return call.op.expand(call);
  FailWith(ErrorCode::kUnimplemented, call.op.name, "has no kernel on the CPU");
}

Tensor FromMemory(const char* who, const TensorType& type, const void* source) {
  Tensor tensor = cpu::Allocate(who, type);
  if (tensor.size() > 0) {
    std::memcpy(cpu::Host(tensor).data(), source,
                tensor.size() * SizeOf(type.dtype));
  }
  return tensor;
}

void ToMemory(const Tensor& tensor, void* destination) {
  cpu::CopyElements(tensor, destination, nullptr);
}

Tensor Compact(const Tensor& tensor) {
  return tensor.handle().kind() == HandleKind::kBuffer
             ? tensor
             : cpu::Clone("Assign", tensor);
}

}  // namespace tapeflow::internal
