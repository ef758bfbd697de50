// The eigenvalues of a diagonal matrix plus z zᵀ, which are the roots of a
// secular equation.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_SECULAR_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_SECULAR_H_

#include <cstdint>

#include "src/backends/cpu/simd/linalg/linalg_kernels.h"

namespace tapeflow::internal::cpu {

// 1 + Σ z[j]² / (p[j] - λ) = 0, where p is d or its square. The poles ascend
// strictly, no z is zero, and both arrays are padded.
struct SecularEquation {
  // The root that follows pole i.
  SecularRoot Root(int64_t i) const;

  int64_t n;
  const double* d;
  bool squared;
  const double* z;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_SECULAR_H_
