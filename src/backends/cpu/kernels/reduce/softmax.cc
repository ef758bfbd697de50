#include "tapeflow/ops/softmax.h"

#include <algorithm>
#include <limits>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/ops/reduce/log_softmax_at.h"
#include "tapeflow/ops/indexing.h"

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

// The rows of input 0, and the place in each that input 1 names.
struct PlacesInRows {
  explicit PlacesInRows(const OpCall& call)
      : x(Dense(call.op.name, call.input(0))),
        length(x.shape()[-1]),
        count(call.input(1).size()),
        grain(kGrain / 2 / std::max<int64_t>(length, 1) + 1),
        places(Apply(kNormalizeIndices, {&call.input(1)},
                     {length, call.op.name})) {}

  int64_t place(int64_t row) const { return Data<int64_t>(places)[row]; }

  Tensor x;
  int64_t length;
  int64_t count;
  int64_t grain;
  Tensor places;
};

void LogSoftmaxAtKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const PlacesInRows rows(call);
  const auto loop = Kernels().vector.log_softmax_at[IndexOf(out.dtype())];
  VisitFloating(out.dtype(), [&]<class T>(T) {
    ParallelForEach(rows.count, rows.grain, [&](int64_t row) {
      Data<T>(out)[row] = static_cast<T>(loop(
          rows.length, Data<T>(rows.x) + row * rows.length, rows.place(row)));
    });
  });
}

// `out` may be `x`.
template <class T>
void WriteRowGradient(int64_t length, const T* x, int64_t place, T g, T* out) {
  const bool is_masked = std::all_of(x, x + length, [](T logit) {
    return logit == -std::numeric_limits<T>::infinity();
  });
  if (is_masked || g == 0) {
    std::fill_n(out, length, T{0});
    return;
  }
  Kernels().vector.scaled_softmax[IndexOf(kDTypeOf<T>)](length, x, -g, out);
  out[place] += g;
}

void LogSoftmaxAtGradientKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const PlacesInRows rows(call);
  const Tensor g = Dense(call.op.name, call.input(2));
  VisitFloating(out.dtype(), [&]<class T>(T) {
    ParallelForEach(rows.count, rows.grain, [&](int64_t row) {
      WriteRowGradient(rows.length, Data<T>(rows.x) + row * rows.length,
                       rows.place(row), Data<T>(g)[row],
                       Data<T>(out) + row * rows.length);
    });
  });
}

}  // namespace

void AddSoftmaxKernels(KernelRegistry& kernels) {
  kernels.Add(kSoftmax, RowKernel<&VectorKernels::softmax>);
  kernels.Add(kLogSoftmax, RowKernel<&VectorKernels::log_softmax>);
  kernels.Add(kLogSoftmaxAt, LogSoftmaxAtKernel);
  kernels.Add(kLogSoftmaxAtGradient, LogSoftmaxAtGradientKernel);
  kernels.Add(kLogSumExp, RowKernel<&VectorKernels::log_sum_exp>);
}

}  // namespace tapeflow::internal::cpu
