#include "tapeflow/ops/random.h"

#include <algorithm>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/core/variable_handle.h"
#include "src/ops/collective/component_number.h"
#include "tapeflow/scalar/gamma_variate.h"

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

// Calls `fill(key, first, count, destination)` on runs that cover the output.
// A run is elements [first, first + count) of one key's draw.
template <class Fill>
void ForEachDrawRun(const OpCall& call, Fill fill) {
  const Tensor& out = call.outputs[0];
  if (out.size() == 0) return;
  const Tensor keys = Dense(call.op.name, call.input(0));
  const int64_t per_key = out.size() / (keys.size() / 2);
  ParallelFor(out.size(), kGrain / 4, [&](int64_t at, int64_t end) {
    while (at < end) {
      const int64_t count = std::min(end - at, per_key - at % per_key);
      fill(Data<int64_t>(keys) + 2 * (at / per_key), at % per_key, count,
           Host(out).data() + at * SizeOf(out.dtype()));
      at += count;
    }
  });
}

template <auto kLoops>
void DrawKernel(const OpCall& call) {
  const DType dtype = AllocateOutput(call).dtype();
  ForEachDrawRun(call, (Kernels().vector.*kLoops)[IndexOf(dtype)]);
}

// ⌊range (u + 2⁻⁵² v)⌋, exactly, for draws u and v of 52 bits. With 104 bits,
// even the widest range is uniform to one part in 2⁴⁰.
uint64_t ScaleToRange(double u, double v, uint64_t range) {
  constexpr int kBits = 52;
  const auto times_range = [range](double draw) {
    return __uint128_t{range} * static_cast<uint64_t>(draw * 0x1p52);
  };
  return static_cast<uint64_t>((times_range(u) + (times_range(v) >> kBits)) >>
                               kBits);
}

void IntegerKernel(const OpCall& call) {
  AllocateOutput(call);
  const auto bounds = AttributesOf<RandomIntegerAttributes>(call);
  const auto low = static_cast<uint64_t>(bounds.low);
  const uint64_t range = static_cast<uint64_t>(bounds.high) - low;
  const RandomLoop uniform = Kernels().vector.uniform[IndexOf(DType::kFloat64)];
  ForEachDrawRun(call, [&](const int64_t* key, int64_t first, int64_t count,
                           void* destination) {
    constexpr int64_t kBlock = 256;
    double draws[2 * kBlock];
    auto* out = static_cast<uint64_t*>(destination);
    for (int64_t done = 0; done < count; done += kBlock) {
      const int64_t n = std::min(kBlock, count - done);
      uniform(key, 2 * (first + done), 2 * n, draws);
      for (int64_t i = 0; i < n; ++i) {
        *out++ = low + ScaleToRange(draws[2 * i], draws[2 * i + 1], range);
      }
    }
  });
}

void GammaQuantileKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Tensor a = Dense(call.op.name, call.input(0));
  const Tensor u = Dense(call.op.name, call.input(1));
  ParallelForEach(out.size(), kGrain / 256, [&](int64_t i) {
    Data<double>(out)[i] = Evaluate(gamma_variate::Quantile{},
                                    Data<double>(a)[i], Data<double>(u)[i]);
  });
}

void ComponentNumberKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  *Data<int64_t>(out) = ComponentNumberHere(call.attributes);
}

}  // namespace

void AddRandomKernels(KernelRegistry& kernels) {
  kernels.Add(kComponentNumber, ComponentNumberKernel);
  kernels.Add(kNextKey, NextKeyKernel);
  kernels.Add(kRandomUniform, DrawKernel<&VectorKernels::uniform>);
  kernels.Add(kRandomNormal, DrawKernel<&VectorKernels::normal>);
  kernels.Add(kRandomInteger, IntegerKernel);
  kernels.Add(kGammaQuantile, GammaQuantileKernel);
}

}  // namespace tapeflow::internal::cpu
