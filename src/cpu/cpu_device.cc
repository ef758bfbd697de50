#include <cstring>
#include <memory>

#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/cpu/copy.h"
#include "src/cpu/host_tensor.h"
#include "src/cpu/kernels.h"
#include "src/ops/registry.h"

namespace tapeflow::internal {
namespace cpu {

KernelRegistry::KernelRegistry() : kernels_(BuiltInOps().size()) {
  AddAttentionKernels(*this);
  AddCofactorKernels(*this);
  AddConvolutionKernels(*this);
  AddCumulativeKernels(*this);
  AddElementwiseKernels(*this);
  AddIndexingKernels(*this);
  AddMatMulKernels(*this);
  AddMatrixExpKernels(*this);
  AddNormalizationKernels(*this);
  AddOptimizerKernels(*this);
  AddOrthogonalKernels(*this);
  AddPoolingKernels(*this);
  AddRandomKernels(*this);
  AddReductionKernels(*this);
  AddShapeKernels(*this);
  AddSoftmaxKernels(*this);
  AddSortKernels(*this);
  AddStatisticsKernels(*this);
  AddSolveKernels(*this);
}

void KernelRegistry::Add(std::string_view op, Kernel kernel) {
  kernels_[FindOp(op).index] = kernel;
}

const KernelRegistry& BuiltInKernels() {
  static const auto* const kernels = new KernelRegistry;
  return *kernels;
}

namespace {

class CpuDevice final : public Device {
 public:
  std::string_view name() const override { return "CPU:0"; }

  void Execute(const OpCall& call) override {
    if (const Kernel kernel = kernels_.Find(call.op)) return kernel(call);
    if (call.op.run != nullptr) return call.op.run(call);
    if (call.op.expand != nullptr) return call.op.expand(call);
    FailWith(ErrorCode::kUnimplemented, call.op.name, "has no kernel on ",
             name());
  }

  Tensor CopyFromHost(const char* who, const TensorType& type,
                      const void* source) override {
    Tensor tensor = Allocate(who, type, *this);
    if (tensor.size() > 0)
      std::memcpy(Host(tensor).data(), source,
                  tensor.size() * SizeOf(type.dtype));
    return tensor;
  }

  void CopyToHost(const Tensor& tensor, void* destination) override {
    CopyElements(tensor, destination, nullptr);
  }

  Tensor Compact(const Tensor& tensor) override {
    return tensor.handle().kind() == HandleKind::kBuffer
               ? tensor
               : Clone("Assign", tensor);
  }

 private:
  const KernelRegistry& kernels_ = BuiltInKernels();
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Device> MakeCpuDevice() {
  return std::make_unique<cpu::CpuDevice>();
}

}  // namespace tapeflow::internal
