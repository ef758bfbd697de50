#include "src/backends/cpu/kernels/fft/fft_engine.h"
#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/ops/fft/fft_ops.h"

namespace tapeflow::internal::cpu {
namespace {

void FftKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  if (out.size() == 0) return;
  const Tensor x = Dense(call.op.name, call.input(0));
  const AxisSplit split(x.shape(), AttributesOf<FftAttributes>(call).axis);
  VisitFloating(RealDTypeOf(x.dtype()), [&]<class T>(T) {
    FftAlongAxis(call.op.name, FftOf(call.op, call.attributes), split.outer,
                 split.inner, Data<const T>(x), Data<T>(out));
  });
}

}  // namespace

void AddFftKernels(KernelRegistry& kernels) {
  kernels.Add(kFft, FftKernel);
  kernels.Add(kIfft, FftKernel);
  kernels.Add(kRfft, FftKernel);
  kernels.Add(kIrfft, FftKernel);
}

}  // namespace tapeflow::internal::cpu
