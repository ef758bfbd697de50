#include "tapeflow/ops/cumulative.h"

#include <algorithm>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "tapeflow/base/zero_rule.h"

namespace tapeflow::internal::cpu {
namespace {

// Writes carry = step(carry, at) for each offset `at` along the call's axis.
template <class T, class Carry, class Step>
void Accumulate(const OpCall& call, Carry initial, Step step) {
  // Neighbouring lanes advance together, so that memory is read in order.
  constexpr int64_t kLanes = 128;
  const Tensor& out = call.outputs[0];
  if (out.size() == 0) return;
  const auto along = AttributesOf<CumulativeAttributes>(call);
  const AxisSplit split(out.shape(), along.axis);
  const int64_t size = split.size;
  const int64_t inner = split.inner;
  const bool reverse = along.reverse;
  T* y = Data<T>(out);
  ParallelForEach(split.outer, kGrain / (size * inner) + 1, [&](int64_t outer) {
    if (inner == 1) {
      Carry carry = initial;
      for (int64_t i = 0; i < size; ++i) {
        const int64_t at = outer * size + (reverse ? size - 1 - i : i);
        carry = step(carry, at);
        y[at] = static_cast<T>(carry);
      }
      return;
    }
    for (int64_t first = 0; first < inner; first += kLanes) {
      const int64_t lanes = std::min(kLanes, inner - first);
      Carry carry[kLanes];
      std::fill_n(carry, lanes, initial);
      for (int64_t i = 0; i < size; ++i) {
        const int64_t at =
            (outer * size + (reverse ? size - 1 - i : i)) * inner + first;
        for (int64_t lane = 0; lane < lanes; ++lane) {
          carry[lane] = step(carry[lane], at + lane);
          y[at + lane] = static_cast<T>(carry[lane]);
        }
      }
    }
  });
}

// float32 is carried in float64, in which a long sum does not stall.
template <bool kProduct>
void RunningKernel(const OpCall& call) {
  AllocateOutput(call);
  const Tensor x = Dense(call.op.name, call.input(0));
  const auto run = [&]<class T>(T) {
    using Carry =
        std::conditional_t<std::is_floating_point_v<T>, double, Wrapping<T>>;
    Accumulate<T>(call, Carry{kProduct},
                  [in = Data<T>(x)](Carry carry, int64_t at) {
                    return kProduct ? carry * in[at] : carry + in[at];
                  });
  };
  x.dtype() == DType::kInt64 ? run(int64_t{}) : VisitFloating(x.dtype(), run);
}

void LinearRecurrenceKernel(const OpCall& call) {
  AllocateOutput(call);
  const Tensor b = Dense(call.op.name, call.input(0));
  const Tensor a = Dense(call.op.name, call.input(1));
  VisitFloating(b.dtype(), [&]<class T>(T) {
    Accumulate<T>(
        call, 0.0,
        [terms = Data<T>(b), factors = Data<T>(a)](double carry, int64_t at) {
          return terms[at] + ChainProduct(factors[at], carry);
        });
  });
}

}  // namespace

void AddCumulativeKernels(KernelRegistry& kernels) {
  kernels.Add(kCumSum, RunningKernel<false>);
  kernels.Add(kCumProd, RunningKernel<true>);
  kernels.Add(kLinearRecurrence, LinearRecurrenceKernel);
}

}  // namespace tapeflow::internal::cpu
