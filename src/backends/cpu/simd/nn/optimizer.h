// The optimizers' updates, in place and in one pass.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_OPTIMIZER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_OPTIMIZER_H_

#include <cstdint>
#include <limits>

#include "src/backends/cpu/simd/reduce.h"
#include "src/backends/cpu/simd/vec.h"
#include "src/backends/cpu/simd/vector_kernels.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

template <class T>
double Magnitude(int64_t n, const void* in) {
  using V = Vec<T>;
  const T* const x = static_cast<const T*>(in);
  // Four sums hide the latency of an addition.
  V sums[4] = {0, 0, 0, 0};
  int64_t i = 0;
  for (; i + 4 * V::kLanes <= n; i += 4 * V::kLanes) {
    for (int j = 0; j < 4; ++j)
      sums[j] = sums[j] + abs(V::Load(x + i + j * V::kLanes));
  }
  V sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; i + V::kLanes <= n; i += V::kLanes) sum = sum + abs(V::Load(x + i));
  if (i < n) sum = sum + abs(V::Load(x + i, static_cast<int>(n - i)));
  return Reduction<formula::Add, T>::AcrossLanes(sum);
}

// Calls `update(i)` for each whole vector of n elements, and `update(i, count)`
// for the rest.
template <class T, class Update>
[[gnu::always_inline]] inline void ForEachVectorOf(int64_t n, Update update) {
  int64_t i = 0;
  for (; i + Vec<T>::kLanes <= n; i += Vec<T>::kLanes) update(i);
  if (i < n) update(i, static_cast<int>(n - i));
}

template <class T>
[[gnu::flatten]] double Sgd(int64_t n, const SgdCoefficients& coefficients,
                            const void* gradients, void* weights,
                            void* velocities) {
  using V = Vec<T>;
  const T* const g = static_cast<const T*>(gradients);
  T* const w = static_cast<T*>(weights);
  T* const u = static_cast<T*>(velocities);
  const V descent = -coefficients.rate;
  const auto move = [&](V direction, int64_t i, auto... count) {
    MulAdd(descent, direction, V::Load(w + i, count...)).Store(w + i, count...);
  };
  if (u == nullptr) {
    ForEachVectorOf<T>(n, [&](int64_t i, auto... count) {
      move(V::Load(g + i, count...), i, count...);
    });
    return 0;
  }
  const V momentum = coefficients.momentum;
  const bool nesterov = coefficients.nesterov;
  V magnitude = 0;
  ForEachVectorOf<T>(n, [&](int64_t i, auto... count) {
    const V gradient = V::Load(g + i, count...);
    const V velocity = MulAdd(momentum, V::Load(u + i, count...), gradient);
    velocity.Store(u + i, count...);
    magnitude = magnitude + abs(velocity);
    move(nesterov ? MulAdd(momentum, velocity, gradient) : velocity, i,
         count...);
  });
  return Reduction<formula::Add, T>::AcrossLanes(magnitude);
}

// The moments of a weight whose gradient has stopped decay into subnormal
// numbers, and rounding keeps them there. Arithmetic on those is slow.
template <class T>
Vec<T> Flush(Vec<T> moment) {
  return formula::Select(abs(moment) < std::numeric_limits<T>::min(),
                         formula::Like(moment, 0), moment);
}

template <class T>
[[gnu::flatten]] double Adam(int64_t n, const AdamCoefficients& coefficients,
                             const void* gradients, void* weights, void* means,
                             void* mean_squares) {
  using V = Vec<T>;
  // A local copy cannot alias the arrays, so it stays in registers.
  const AdamCoefficients k = coefficients;
  V magnitude = 0;
  ForEachVectorOf<T>(n, [&](int64_t i, auto... count) {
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
    magnitude = magnitude + (abs(m) + v);
  });
  return Reduction<formula::Add, T>::AcrossLanes(magnitude);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_OPTIMIZER_H_
