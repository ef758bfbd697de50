// The passes over the poles of a secular equation.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_SECULAR_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_SECULAR_H_

#include <cstdint>

#include "src/backends/cpu/simd/linalg/linalg_kernels.h"
#include "src/backends/cpu/simd/linalg/rows.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::linalg {

using Doubles = Vec<double>;

// The pole at d less the pole at `origin`.
inline Doubles PoleGap(Doubles d, Doubles origin, bool squared) {
  return squared ? (d - origin) * (d + origin) : d - origin;
}

inline SecularSums SumOverPoles(int64_t n, const double* d, bool squared,
                                const double* z, SecularRoot root) {
  Doubles value = 0;
  Doubles slope = 0;
  for (int64_t j = 0; j < n; j += Doubles::kLanes) {
    const Doubles weight = Doubles::Load(z + j);
    Doubles quotient =
        weight /
        (PoleGap(Doubles::Load(d + j), root.origin, squared) - root.offset);
    if (j + Doubles::kLanes > n)
      quotient =
          Select(Doubles::FirstLanes(static_cast<int>(n - j)), quotient, 0);
    value = MulAdd(quotient, weight, value);
    slope = MulAdd(quotient, quotient, slope);
  }
  return {Total(value), Total(slope)};
}

// z[j]² = Π (λ[i] - p[j]) / Π (p[i] - p[j]), where the second product leaves
// out i = j. Roots and poles alternate, so no partial product is out of range.
inline void LoewnerWeights(int64_t n, const double* d, bool squared,
                           const SecularRoot* roots, double* out) {
  for (int64_t j = 0; j < n; j += Doubles::kLanes) {
    const Doubles own = Doubles::Load(d + j);
    Doubles product = 1;
    for (int64_t i = 0; i < n; ++i) {
      const Doubles to_root =
          PoleGap(roots[i].origin, own, squared) + roots[i].offset;
      const Doubles to_pole = PoleGap(d[i], own, squared);
      product = product * (to_root / Select(to_pole == 0, 1, to_pole));
    }
    sqrt(abs(product)).Store(out + j);
  }
}

inline void DivideByPoles(int64_t n, const double* d, bool squared,
                          const double* z, SecularRoot root, double* out) {
  for (int64_t j = 0; j < n; j += Doubles::kLanes) {
    const Doubles gap = PoleGap(Doubles::Load(d + j), root.origin, squared);
    (Doubles::Load(z + j) / (gap - root.offset)).Store(out + j);
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::linalg

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_SECULAR_H_
