// The update of AdamCoefficients, in place and in one pass.

#ifndef TAPEFLOW_SRC_CPU_SIMD_ADAM_H_
#define TAPEFLOW_SRC_CPU_SIMD_ADAM_H_

#include <cstdint>
#include <limits>

#include "src/cpu/simd/vec.h"
#include "src/cpu/vector_kernels.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// The moments of a weight whose gradient has stopped decay into subnormal
// numbers, and rounding keeps them there. Arithmetic on those is slow.
template <class T>
Vec<T> Flush(Vec<T> moment) {
  return formula::Select(abs(moment) < std::numeric_limits<T>::min(),
                         formula::Like(moment, 0), moment);
}

template <class T>
[[gnu::flatten]] void Adam(int64_t n, const AdamCoefficients& coefficients,
                           const void* gradients, void* weights, void* means,
                           void* mean_squares) {
  using V = Vec<T>;
  // A local copy cannot alias the arrays, so it stays in registers.
  const AdamCoefficients k = coefficients;
  // `count` is absent for a whole vector.
  const auto update = [&](int64_t i, auto... count) {
    T* const w_at = static_cast<T*>(weights) + i;
    T* const m_at = static_cast<T*>(means) + i;
    T* const v_at = static_cast<T*>(mean_squares) + i;
    const V g = V::Load(static_cast<const T*>(gradients) + i, count...);
    const V w = V::Load(w_at, count...);
    const V m =
        Flush(MulAdd(k.beta1, V::Load(m_at, count...), (1 - k.beta1) * g));
    const V v =
        Flush(MulAdd(k.beta2, V::Load(v_at, count...), (1 - k.beta2) * g * g));
    const V step = -k.step_size * m / MulAdd(sqrt(v), k.v_scale, k.epsilon);
    m.Store(m_at, count...);
    v.Store(v_at, count...);
    MulAdd(k.decay, w, step).Store(w_at, count...);
  };
  int64_t i = 0;
  for (; i + V::kLanes <= n; i += V::kLanes) update(i);
  if (i < n) update(i, static_cast<int>(n - i));
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_CPU_SIMD_ADAM_H_
