// What the cofactors of real and of complex matrices are both reduced to.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_COFACTOR_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_COFACTOR_H_

#include <vector>

#include "src/backends/cpu/kernels/linalg/matrix.h"

namespace tapeflow::internal::cpu {

// The cofactors of diag(d), differentiated along each of the directions.
Matrix<double> CofactorsOfDiagonal(
    const std::vector<double>& d,
    const std::vector<Matrix<double>>& directions);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_COFACTOR_H_
