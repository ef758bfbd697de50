#include "tapeflow/ops/softmax.h"

#include <algorithm>
#include <limits>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"

namespace tapeflow::internal::cpu {
namespace {

template <auto kLoops>
void RowKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Tensor x = Dense(call.op.name, call.input(0));
  VisitFloating(x.dtype(), [&]<class T>(T) {
    if (x.size() == 0) {
      // Only LogSumExp has anything to write: the log of an empty sum.
      std::fill_n(Data<T>(out), out.size(),
                  -std::numeric_limits<T>::infinity());
      return;
    }
    const RowLoop loop = (Kernels().vector.*kLoops)[IndexOf(x.dtype())];
    const int64_t length = x.shape()[-1];
    const int64_t rows = x.size() / length;
    const int64_t out_length = out.size() / rows;
    ParallelFor(rows, kGrain / 2 / length + 1, [&](int64_t begin, int64_t end) {
      loop(end - begin, length, Data<T>(x) + begin * length,
           Data<T>(out) + begin * out_length);
    });
  });
}

}  // namespace

void AddSoftmaxKernels(KernelRegistry& kernels) {
  kernels.Add(kSoftmax, RowKernel<&VectorKernels::softmax>);
  kernels.Add(kLogSoftmax, RowKernel<&VectorKernels::log_softmax>);
  kernels.Add(kLogSumExp, RowKernel<&VectorKernels::log_sum_exp>);
}

}  // namespace tapeflow::internal::cpu
