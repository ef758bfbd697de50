// The loops of the elementwise ops and of Where.

#include "tapeflow/base/elementwise.h"

#include <cstdint>
#include <type_traits>

#include "src/backends/cpu/simd/math/elementwise_loops.h"
#include "src/backends/cpu/simd/math/evaluate.h"
#include "src/backends/cpu/simd/math/evaluate_activation.h"
#include "src/backends/cpu/simd/math/evaluate_elementary.h"
#include "src/backends/cpu/simd/math/evaluate_rounding.h"
#include "src/backends/cpu/simd/math/evaluate_special.h"
#include "src/backends/cpu/simd/math/map.h"
#include "src/backends/cpu/simd/vec.h"
#include "src/backends/cpu/simd/vector_kernels.h"
#include "src/backends/cpu/simd/vector_table.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

namespace {

template <class Condition, class V>
V Where(Condition condition, V if_true, V if_false) {
  if constexpr (std::is_integral_v<V>) {
    return condition ? if_true : if_false;
  } else {
    return Select(condition, if_true, if_false);
  }
}

template <class T>
constexpr MapLoop WhereLoop() {
  if constexpr (std::is_integral_v<T>) {
    return ScalarMap<&Where<uint8_t, T>>::Loop;
  } else {
    return VectorMap<&Where<Mask<T>, Vec<T>>>::Loop;
  }
}

}  // namespace

[[gnu::cold]] void FillElementwiseKernels(VectorKernels& kernels) {
  formula::ElementwiseOps::ForEach(
      [&]<class Op>(Op /*op*/) { FillLoops<Op>(kernels); });
  kernels.where[kSlot<bool>] = WhereLoop<uint8_t>();
  kernels.where[kSlot<uint8_t>] = WhereLoop<uint8_t>();
  kernels.where[kSlot<int32_t>] = WhereLoop<int32_t>();
  kernels.where[kSlot<int64_t>] = WhereLoop<int64_t>();
  kernels.where[kSlot<float>] = WhereLoop<float>();
  kernels.where[kSlot<double>] = WhereLoop<double>();
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
