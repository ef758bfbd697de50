// Linear algebra on complex matrices. Most of it is that of the real form, in
// which each entry x + iy is the block [x -y; y x]. Sums, products and
// conjugate transposes of matrices are those of their real forms.

#ifndef TAPEFLOW_SRC_OPS_COMPLEX_LINALG_H_
#define TAPEFLOW_SRC_OPS_COMPLEX_LINALG_H_

#include "src/core/op.h"

namespace tapeflow::internal {

Tensor RealForm(const Tensor& a);
// Each row as a row of real parts and then one of imaginary parts, which is
// what a real form multiplies; and the inverse.
Tensor RealRows(const Tensor& b);
Tensor FromRealRows(const Tensor& rows);

// The expansions of ops. The first is for a function of one square matrix.
void ApplyToRealForm(const OpCall& call);
void ExpandComplexSolve(const OpCall& call);
void ExpandComplexTriangularSolve(const OpCall& call);
void ExpandComplexCholesky(const OpCall& call);
void ExpandComplexDet(const OpCall& call);
void ExpandComplexLogDet(const OpCall& call);
void ExpandComplexEigh(const OpCall& call);

// A real form has each eigenvalue twice, and has lost the determinant's phase.
// So these two are ops of their own. Their inputs are the parts of a matrix.

// The outputs are the eigenvalues and the parts of the eigenvectors. The phase
// of each vector is arbitrary, and its derivative is orthogonal to it.
extern const OpDef kHermitianEigh;
// The outputs are the parts of the determinant, and those of its logarithm.
extern const OpDef kComplexDet;

// The gradient of Re det A, which is the conjugate of the cofactors, and its
// derivative along each input but the last. All their matrices are RealRows.
extern const OpDef kComplexCofactor, kComplexCofactorDerivative;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_COMPLEX_LINALG_H_
