#include "tapeflow/ops/indexing.h"

#include <algorithm>
#include <numeric>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/fail.h"

namespace tapeflow::internal::cpu {
namespace {

// Fills the dense int64 `checked` with `indices`, as from 0 to size - 1.
void NormalizeInto(const Tensor& checked, const char* op, const Tensor& indices,
                   int64_t size) {
  const Tensor given = Dense(op, indices);
  const auto convert = [&, out = Data<int64_t>(checked)](const auto* in) {
    for (int64_t i = 0, count = given.size(); i < count; ++i) {
      const int64_t index = in[i];
      if (index < -size || index >= size) {
        FailWith(
            ErrorCode::kOutOfRange, op, "index ", index, " (element ", i,
            " of the indices or labels) is out of range for an axis of size ",
            size, "; it must be from ", -size, " to ", size - 1);
      }
      out[i] = index < 0 ? index + size : index;
    }
  };
  given.dtype() == DType::kInt32 ? convert(Data<int32_t>(given))
                                 : convert(Data<int64_t>(given));
}

// The call's last input, normalized.
Tensor CheckedIndices(const OpCall& call, int64_t size) {
  const Tensor& given = *call.inputs.back();
  Tensor checked = Allocate(call.op.name, {DType::kInt64, given.shape()});
  NormalizeInto(checked, call.op.name, given, size);
  return checked;
}

// Calls `move(in_table, in_picked, count)` for each run of elements that an
// index pairs. One thread takes all the runs of a table's row, in order.
template <class Move>
void ForEachRun(const OpCall& call, const Shape& table, Move move) {
  const auto [axis, batch_axes] = AttributesOf<GatherAttributes>(call);
  const AxisSplit split(table, axis);
  const Tensor indices = CheckedIndices(call, split.size);
  if (indices.size() == 0 || table.num_elements() == 0) return;
  const AxisSplit batch(table, batch_axes, axis);
  const int64_t count = indices.size() / batch.outer;
  const int64_t grain = kGrain / (count * split.inner) + 1;
  ParallelForEach(split.outer, grain, [&](int64_t row) {
    const int64_t* index = Data<int64_t>(indices) +
                           (batch.size == 1 ? row : row / batch.size) * count;
    for (int64_t i = 0; i < count; ++i) {
      move((row * split.size + index[i]) * split.inner,
           (row * count + i) * split.inner, split.inner);
    }
  });
}

void GatherKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Tensor x = Dense(call.op.name, call.input(0));
  VisitDType(x.dtype(), [&]<class T>(T) {
    ForEachRun(call, x.shape(),
               [table = Data<T>(x), picked = Data<T>(out)](
                   int64_t from, int64_t to, int64_t count) {
                 if (count == 1) {
                   picked[to] = table[from];
                 } else {
                   std::copy_n(table + from, count, picked + to);
                 }
               });
  });
}

void ScatterAddKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  FillWithZeros(out);
  const Tensor updates = Dense(call.op.name, call.input(0));
  VisitDType(out.dtype(), [&]<class T>(T) {
    ForEachRun(
        call, out.shape(),
        [table = Data<Wrapping<T>>(out), picked = Data<Wrapping<T>>(updates)](
            int64_t to, int64_t from, int64_t count) {
          for (int64_t i = 0; i < count; ++i) table[to + i] += picked[from + i];
        });
  });
}

void NormalizeIndicesKernel(const OpCall& call) {
  const auto [size, caller] = AttributesOf<NormalizeIndicesAttributes>(call);
  NormalizeInto(AllocateOutput(call), caller, call.input(0), size);
}

void ScatterSourcesKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const int64_t size = out.shape()[-1];
  const Tensor indices = CheckedIndices(call, size);
  const int64_t count = indices.shape()[-1];
  const int64_t* index = Data<int64_t>(indices);
  for (int64_t first = 0; first < out.size(); first += size) {
    int64_t* sources = Data<int64_t>(out) + first;
    std::iota(sources, sources + size, int64_t{0});
    for (int64_t i = 0; i < count; ++i) sources[*index++] = size + i;
  }
}

}  // namespace

void AddIndexingKernels(KernelRegistry& kernels) {
  kernels.Add(kGather, GatherKernel);
  kernels.Add(kScatterAdd, ScatterAddKernel);
  kernels.Add(kNormalizeIndices, NormalizeIndicesKernel);
  kernels.Add(kScatterSources, ScatterSourcesKernel);
}

}  // namespace tapeflow::internal::cpu
