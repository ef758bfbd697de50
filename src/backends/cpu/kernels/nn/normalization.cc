#include "tapeflow/ops/normalization.h"

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/backends/cpu/simd/nn/normalization_kernels.h"

namespace tapeflow::internal::cpu {
namespace {

// Input i, a scale or an offset, as a dense vector.
Tensor PerFeature(const OpCall& call, size_t i) {
  const Tensor& given = call.input(i);
  if (given.rank() == 1) return Dense(call.op.name, given);
  const int64_t stride = 0;
  return Clone(
      call.op.name,
      View(given, {given.dtype(), {call.input(0).shape()[-1]}}, 0, &stride));
}

template <class T>
RowsToNormalize<T> RowsOf(const OpCall& call, const Tensor& x,
                          const Tensor& scale, int64_t begin, int64_t end) {
  const auto [epsilon, centers] = AttributesOf<NormalizeAttributes>(call);
  return {.rows = end - begin,
          .length = scale.size(),
          .x = Data<T>(x) + begin * scale.size(),
          .scale = Data<T>(scale),
          .epsilon = epsilon,
          .centers = centers};
}

void ForwardKernel(const OpCall& call) {
  const Tensor& y = AllocateOutput(call);
  if (y.size() == 0) return;
  const Tensor x = Dense(call.op.name, call.input(0));
  const Tensor scale = PerFeature(call, 1);
  const Tensor offset = PerFeature(call, 2);
  const int64_t length = scale.size();
  VisitFloating(x.dtype(), [&]<class T>(T) {
    const NormalizationLoops<T>& loops = *Kernels().normalization;
    ParallelFor(x.size() / length, (kGrain - 1) / length + 1,
                [&](int64_t begin, int64_t end) {
                  loops.forward(RowsOf<T>(call, x, scale, begin, end),
                                Data<T>(offset), Data<T>(y) + begin * length);
                });
  });
}

// Each group of rows has sums of its own for the scale and the offset. So they
// stay accurate, and do not depend on the number of threads.
void BackwardKernel(const OpCall& call) {
  for (int i = 0; i < 3; ++i)
    call.outputs[i] = Allocate(call.op.name, call.op.infer(call, i));
  if (call.input(0).size() == 0) {
    std::ranges::for_each(call.outputs, FillWithZeros);
    return;
  }
  const Tensor x = Dense(call.op.name, call.input(0));
  const Tensor scale = PerFeature(call, 1);
  const Tensor g = Dense(call.op.name, call.input(2));
  const int64_t length = scale.size();
  const int64_t rows = x.size() / length;
  const int64_t group_rows =
      std::clamp<int64_t>(kGrain / length / 16, 2, 16) * 16;
  const int64_t groups = (rows - 1) / group_rows + 1;
  const Tensor sums = Allocate(call.op.name, {x.dtype(), {2, groups, length}});
  FillWithZeros(sums);
  VisitFloating(x.dtype(), [&]<class T>(T) {
    const NormalizationLoops<T>& loops = *Kernels().normalization;
    T* const d_scale = Data<T>(sums);
    T* const d_offset = d_scale + groups * length;
    const int64_t grain = (kGrain - 1) / (group_rows * length) + 1;
    ParallelForEach(groups, grain, [&](int64_t group) {
      const int64_t row = group * group_rows;
      loops.backward(
          RowsOf<T>(call, x, scale, row, std::min(rows, row + group_rows)),
          Data<T>(g) + row * length, Data<T>(call.outputs[0]) + row * length,
          d_scale + group * length, d_offset + group * length);
    });
    const ReduceLoop sum = Kernels().vector.sum[IndexOf(x.dtype())];
    sum(1, groups, length, d_scale, Data<T>(call.outputs[1]));
    sum(1, groups, length, d_offset, Data<T>(call.outputs[2]));
  });
}

}  // namespace

void AddNormalizationKernels(KernelRegistry& kernels) {
  kernels.Add(kNormalizeRows, ForwardKernel);
  kernels.Add(kNormalizeRowsGradient, BackwardKernel);
}

}  // namespace tapeflow::internal::cpu
