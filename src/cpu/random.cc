#include <algorithm>

#include "src/core/variable_handle.h"
#include "src/cpu/host_tensor.h"
#include "src/cpu/isa.h"
#include "src/cpu/kernels.h"
#include "src/cpu/thread_pool.h"

namespace tapeflow::internal::cpu {
namespace {

// A key is the seed and the number of the draw.
void NextKeyKernel(const OpCall& call) {
  const Tensor& keys = AllocateOutput(call);
  As<VariableHandle>(call.input(0)).Modify([&](Tensor& state) {
    if (!IsExclusive(state)) state = Clone(call.op.name, state);
    auto* next = Data<uint64_t>(state);
    for (int64_t i = 0; i < keys.size(); i += 2) {
      Data<uint64_t>(keys)[i] = next[0];
      Data<uint64_t>(keys)[i + 1] = next[1]++;
    }
  });
}

template <auto kLoops>
void DrawKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  if (out.size() == 0) return;
  const Tensor keys = Dense(call.op.name, call.input(0));
  const RandomLoop loop = (Kernels().vector.*kLoops)[IndexOf(out.dtype())];
  const int64_t per_key = out.size() / (keys.size() / 2);
  ParallelFor(out.size(), kGrain / 4, [&](int64_t at, int64_t end) {
    while (at < end) {
      const int64_t count = std::min(end - at, per_key - at % per_key);
      loop(Data<int64_t>(keys) + 2 * (at / per_key), at % per_key, count,
           Host(out).data() + at * SizeOf(out.dtype()));
      at += count;
    }
  });
}

}  // namespace

void AddRandomKernels(KernelRegistry& kernels) {
  kernels.Add("NextKey", NextKeyKernel);
  kernels.Add("RandomUniform", DrawKernel<&VectorKernels::uniform>);
  kernels.Add("RandomNormal", DrawKernel<&VectorKernels::normal>);
}

}  // namespace tapeflow::internal::cpu
