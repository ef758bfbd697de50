#include "src/backends/cpu/kernels/kernels.h"

#include "src/core/built_ins.h"
#include "src/core/fail.h"
#include "src/core/float_mode.h"
#include "src/core/fork.h"
#include "src/ops/registry.h"

namespace tapeflow::internal::cpu {

KernelRegistry::KernelRegistry() : kernels_(BuiltInOps().size()) {
  kBuiltIns.add_kernels(*this);
}

const KernelRegistry& BuiltInKernels() {
  return Singleton([] { return KernelRegistry(); });
}

void RunKernel(const OpCall& call) {
  const DefaultFloatMode mode;
  if (const Kernel kernel = BuiltInKernels().Find(call.op)) return kernel(call);
  if (call.op.run != nullptr) return call.op.run(call);
  if (call.op.expand != nullptr) return call.op.expand(call);
  FailWith(ErrorCode::kUnimplemented, call.op.name, "has no kernel on the CPU");
}

}  // namespace tapeflow::internal::cpu
