#include <cmath>

#include "src/core/variable_handle.h"
#include "src/cpu/host_tensor.h"
#include "src/cpu/isa.h"
#include "src/cpu/kernels.h"
#include "src/cpu/thread_pool.h"

namespace tapeflow::internal::cpu {
namespace {

// Calls `update(elements)` on a variable's buffer, after copying it if a tape
// or another tensor still shares it.
template <class Update>
void UpdateInPlace(const OpCall& call, size_t input, Update update) {
  As<VariableHandle>(call.input(input)).Modify([&](Tensor& value) {
    if (!IsExclusive(value)) value = Clone(call.op.name, value);
    update(Host(value).data());
  });
}

void AdamUpdateKernel(const OpCall& call) {
  call.op.infer(call, 0);
  const Tensor gradient = Dense(call.op.name, call.input(3));
  const double learning_rate = *Data<double>(call.input(4));
  const auto step = static_cast<double>(*Data<int64_t>(call.input(5)));
  const double beta1 = call.attribute<double>(0);
  const double beta2 = call.attribute<double>(1);
  // The moments start at 0, which biases them by 1 - βᵗ.
  const AdamCoefficients coefficients = {
      .beta1 = beta1,
      .beta2 = beta2,
      .decay = 1 - learning_rate * call.attribute<double>(3),
      .step_size = learning_rate / (1 - std::pow(beta1, step)),
      .v_scale = 1 / std::sqrt(1 - std::pow(beta2, step)),
      .epsilon = call.attribute<double>(2),
  };
  const auto loop = Kernels().vector.adam[IndexOf(gradient.dtype())];
  UpdateInPlace(call, 0, [&](char* w) {
    UpdateInPlace(call, 1, [&](char* m) {
      UpdateInPlace(call, 2, [&](char* v) {
        ParallelFor(gradient.size(), kGrain / 2,
                    [&](int64_t begin, int64_t end) {
                      const int64_t at = begin * SizeOf(gradient.dtype());
                      loop(end - begin, coefficients,
                           Host(gradient).data() + at, w + at, m + at, v + at);
                    });
      });
    });
  });
}

}  // namespace

void AddOptimizerKernels(KernelRegistry& kernels) {
  kernels.Add("AdamUpdate", AdamUpdateKernel);
}

}  // namespace tapeflow::internal::cpu
