// Puts together the loops that are neither products nor layers of networks.

#include "src/backends/cpu/simd/vector_table.h"

#include <cstdint>

#include "src/backends/cpu/simd/nn/optimizer.h"
#include "src/backends/cpu/simd/random.h"
#include "src/backends/cpu/simd/reduce.h"
#include "src/backends/cpu/simd/softmax.h"
#include "src/backends/cpu/simd/transpose.h"
#include "src/backends/cpu/simd/vector_kernels.h"
#include "tapeflow/base/elementwise.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

namespace {

template <class T>
void FillFloating(VectorKernels& kernels) {
  constexpr int kAt = kSlot<T>;
  kernels.sum[kAt] = Reduction<formula::Add, T>::Loop;
  kernels.product[kAt] = Reduction<formula::Mul, T>::Loop;
  kernels.max[kAt] = Reduction<formula::Maximum, T>::Loop;
  kernels.min[kAt] = Reduction<formula::Minimum, T>::Loop;
  kernels.softmax[kAt] = SoftmaxRows<T>::Softmax;
  kernels.log_softmax[kAt] = SoftmaxRows<T>::LogSoftmax;
  kernels.log_sum_exp[kAt] = SoftmaxRows<T>::LogSumExp;
  kernels.log_softmax_at[kAt] = SoftmaxRows<T>::LogSoftmaxAt;
  kernels.scaled_softmax[kAt] = SoftmaxRows<T>::ScaledSoftmax;
  kernels.uniform[kAt] = Draw<Distribution::kUniform, T>;
  kernels.normal[kAt] = Draw<Distribution::kNormal, T>;
  kernels.has_nan[kAt] = HasNan<T>;
  kernels.transpose[kAt] = Transpose<T>;
  kernels.magnitude[kAt] = Magnitude<T>;
  kernels.sgd[kAt] = Sgd<T>;
  kernels.adam[kAt] = Adam<T>;
}

template <class T, class SameSize>
void FillInteger(VectorKernels& kernels, int slot) {
  kernels.max[slot] = ReduceIntegers<formula::Maximum, T>;
  kernels.min[slot] = ReduceIntegers<formula::Minimum, T>;
  kernels.transpose[slot] = Transpose<SameSize>;
}

}  // namespace

[[gnu::cold]] void FillVectorKernels(VectorKernels& kernels) {
  FillElementwiseKernels(kernels);
  FillFloating<float>(kernels);
  FillFloating<double>(kernels);
  FillInteger<uint8_t, uint8_t>(kernels, kSlot<bool>);
  FillInteger<uint8_t, uint8_t>(kernels, kSlot<uint8_t>);
  FillInteger<int32_t, float>(kernels, kSlot<int32_t>);
  FillInteger<int64_t, double>(kernels, kSlot<int64_t>);
  kernels.sum[kSlot<int64_t>] = ReduceIntegers<formula::Add, int64_t>;
  kernels.product[kSlot<int64_t>] = ReduceIntegers<formula::Mul, int64_t>;
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
