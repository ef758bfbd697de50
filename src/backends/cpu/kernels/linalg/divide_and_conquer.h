// The eigenvectors of a tridiagonal matrix and the singular vectors of a
// bidiagonal one, by divide and conquer. The matrix must be of a size of about
// 1. Its diagonal becomes the values, in no order, and `beside` is spoilt. The
// vectors are rows, and must start as those of the identity.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_DIVIDE_AND_CONQUER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_DIVIDE_AND_CONQUER_H_

#include "src/backends/cpu/kernels/linalg/matrix.h"

namespace tapeflow::internal::cpu {

// Gives false if an iteration fails to converge.
template <class T>
bool DiagonalizeTridiagonal(double* diagonal, double* beside,
                            const Block<T>& vectors);

// For an upper bidiagonal matrix, which is leftᵀ diag(values) right.
template <class T>
void DiagonalizeBidiagonal(double* diagonal, double* beside,
                           const Block<T>& left, const Block<T>& right);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_DIVIDE_AND_CONQUER_H_
