// Reductions by Householder reflections I - τ v vᵀ. Vectors are rows here, so a
// caller hands over the transpose of a matrix whose columns are to be reduced.
// Every matrix must first be scaled to a size of about 1.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_HOUSEHOLDER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_HOUSEHOLDER_H_

#include <cstdint>

#include "src/backends/cpu/kernels/linalg/matrix.h"

namespace tapeflow::internal::cpu {

// An orthogonal matrix q, as the product of reflections. Row i of `vectors`
// holds the v of the ith from its diagonal on, and v is zero before that.
template <class T>
struct Reflections {
  Block<T> vectors;
  Matrix<T> taus;  // A row.
};

// Replaces each row x of c by q x.
template <class T>
void ReflectEachRow(const Reflections<T>& q, const Block<T>& c);
// Writes the first columns of q, one for each reflection, as the rows of c.
template <class T>
void FormColumnsAsRows(const Reflections<T>& q, const Block<T>& c);

// aᵀ = q r. Row j of `a` is left with what is above the diagonal in column j of
// r, and then with its reflection.
template <class T>
Reflections<T> ReduceToTriangle(const Block<T>& a, double* diagonal);

// a = q t qᵀ for a symmetric a and a tridiagonal t. The result is q without its
// first row and column, which are those of the identity.
template <class T>
Reflections<T> ReduceToTridiagonal(const Block<T>& a, double* diagonal,
                                   double* beside);

// aᵀ = q b pᵀ for an upper bidiagonal b, where `a` has no more rows than
// columns.
template <class T>
struct BidiagonalBases {
  Reflections<T> q;
  Reflections<T> p;  // Without its first row and column.
};
// `spare` is square, of one less than the rows of `a`, and is to hold p.
template <class T>
BidiagonalBases<T> ReduceToBidiagonal(const Block<T>& a, const Block<T>& spare,
                                      double* diagonal, double* beside);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_HOUSEHOLDER_H_
