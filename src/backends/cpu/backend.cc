#include "src/backends/cpu/backend.h"

#include <cstring>
#include <utility>

#include "src/backends/cpu/interpreter/program.h"
#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/x86/machine_code.h"
#include "src/compiler/target.h"

namespace tapeflow::internal::cpu {

Tensor CpuBackend::Allocate(const char* who, const TensorType& type) {
  return cpu::Allocate(who, type);
}

void CpuBackend::CopyIn(const void* source, const Tensor& buffer) {
  if (const int64_t size = buffer.size(); size > 0)
    std::memcpy(Host(buffer).data(), source, size * SizeOf(buffer.dtype()));
}

void CpuBackend::CopyOut(const Tensor& buffer, void* destination) {
  CopyElements(buffer, destination, nullptr);
}

Tensor CpuBackend::CopyFrom(const char* who, Backend& source,
                            const Tensor& buffer) {
  Tensor copy = Allocate(who, buffer.type());
  source.CopyOut(buffer, Host(copy).data());
  return copy;
}

void CpuBackend::Execute(const OpCall& call) { RunKernel(call); }

const CompilerTarget& CpuBackend::target() const {
  using Loops = CompilerTarget::Loops;
  static constexpr auto kHasKernel = [](const OpDef& op) {
    return BuiltInKernels().Find(op) != nullptr;
  };
  static constexpr CompilerTarget kTargets[] = {
      {kHasKernel, Loops::kInterpreted},
      {kHasKernel, Loops::kCompiled, 32},
      {kHasKernel, Loops::kCompiled, 64}};
  return kTargets[x86::VectorBytes() / 32];
}

std::unique_ptr<const Executable> CpuBackend::Load(Graph optimized,
                                                   GraphUse use) {
  return std::make_unique<const Program>(std::move(optimized), target(), use);
}

}  // namespace tapeflow::internal::cpu
