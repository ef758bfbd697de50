#include <algorithm>
#include <atomic>
#include <cmath>
#include <sstream>
#include <string>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/cpu/host_tensor.h"
#include "src/cpu/isa.h"
#include "src/cpu/kernels.h"
#include "src/cpu/thread_pool.h"

namespace tapeflow::internal::cpu {
namespace {

// The elements of a variable's value, copied first if anything else sees them.
char* Writable(const char* who, Tensor& value) {
  if (!IsExclusive(value)) value = Clone(who, value);
  return Host(value).data();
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
  const auto update = [&](Tensor& weights, Tensor& first, Tensor& second) {
    char* w = Writable(call.op.name, weights);
    char* m = Writable(call.op.name, first);
    char* v = Writable(call.op.name, second);
    ParallelFor(gradient.size(), kGrain / 2, [&](int64_t begin, int64_t end) {
      const int64_t at = begin * SizeOf(gradient.dtype());
      loop(end - begin, coefficients, Host(gradient).data() + at, w + at,
           m + at, v + at);
    });
  };
  VariableHandle::Modify(As<VariableHandle>(call.input(0)),
                         As<VariableHandle>(call.input(1)),
                         As<VariableHandle>(call.input(2)), update);
}

// A sum is finite only if its terms are, and costs no more than reading them.
template <class T>
bool IsFinite(const Tensor& dense) {
  const ReduceLoop sum = Kernels().vector.sum[IndexOf(dense.dtype())];
  const T* const x = Data<T>(dense);
  std::atomic<bool> finite = true;
  ParallelFor(dense.size(), kGrain / 2, [&](int64_t begin, int64_t end) {
    T total = 0;
    sum(1, end - begin, 1, x + begin, &total);
    if (!std::isfinite(total) && !std::all_of(x + begin, x + end, [](T each) {
          return std::isfinite(each);
        }))
      finite.store(false, std::memory_order_relaxed);
  });
  return finite.load(std::memory_order_relaxed);
}

[[noreturn]] void FailNotFinite(const OpCall& call, size_t input,
                                const Tensor& dense) {
  std::istringstream labels(call.attribute<std::string>(1));
  std::string label;
  for (size_t i = 0; i < input; ++i) std::getline(labels, label);
  const bool has_nan = Kernels().vector.has_nan[IndexOf(dense.dtype())](
      dense.size(), Host(dense).data());
  FailWith(ErrorCode::kOutOfRange, call.attribute<std::string>(0), label,
           " is ", has_nan ? "NaN" : "infinite", " after ",
           *Data<int64_t>(call.input(0)),
           " steps, so nothing was updated. Try a lower learning rate, or "
           "CheckNumerics(true) to find the op that made it");
}

void CountFiniteStepKernel(const OpCall& call) {
  const Tensor& next = AllocateOutput(call);
  const auto check = [&](size_t i) {
    const Tensor x = Dense(call.op.name, call.input(i));
    if (!(x.dtype() == DType::kFloat32 ? IsFinite<float>(x)
                                       : IsFinite<double>(x)))
      FailNotFinite(call, i, x);
  };
  // A loss comes last, and is the better thing to report.
  const size_t last = call.inputs.size() - 1;
  if (last > 0) check(last);
  for (size_t i = 1; i < last; ++i) check(i);
  *Data<uint64_t>(next) = *Data<uint64_t>(call.input(0)) + 1;
}

}  // namespace

void AddOptimizerKernels(KernelRegistry& kernels) {
  kernels.Add("AdamUpdate", AdamUpdateKernel);
  kernels.Add("CountFiniteStep", CountFiniteStepKernel);
}

}  // namespace tapeflow::internal::cpu
