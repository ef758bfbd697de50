#include "src/ops/state/require.h"

#include <cstddef>
#include <cstring>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/fail.h"

namespace tapeflow::internal::cpu {
namespace {

void RequireKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  if (out.size() == 0) return;
  CopyElements(call.input(0), Host(out).data(), nullptr);
  const Tensor holds = Dense(call.op.name, call.input(1));
  const auto* failure = static_cast<const char*>(
      std::memchr(Host(holds).data(), 0, static_cast<size_t>(holds.size())));
  if (failure == nullptr) return;
  VisitDType(out.dtype(), [&]<class T>(T) {
    const auto check = AttributesOf<RequireAttributes>(call);
    FailWith(
        check.of_indices ? ErrorCode::kOutOfRange : ErrorCode::kInvalidArgument,
        check.caller, "needs ", check.requirement, ", got ",
        +Data<T>(out)[failure - Host(holds).data()]);
  });
}

}  // namespace

void AddRequireKernels(KernelRegistry& kernels) {
  kernels.Add(kRequire, RequireKernel);
}

}  // namespace tapeflow::internal::cpu
