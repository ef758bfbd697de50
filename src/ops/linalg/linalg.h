// The linear algebra that gradient functions need and users do not.

#ifndef TAPEFLOW_SRC_OPS_LINALG_LINALG_H_
#define TAPEFLOW_SRC_OPS_LINALG_LINALG_H_

#include "src/core/op.h"
#include "tapeflow/ops/linalg.h"

namespace tapeflow::internal {

// Solves that carry the zero rule: a column of zeros in `b` gives zeros
// whatever `a` is, and a singular `a` gives ∞ or NaN, not an error.
Tensor ChainSolve(const Tensor& a, const Tensor& b, bool transpose);
Tensor ChainTriangularSolve(const Tensor& a, const Tensor& b,
                            TriangularOptions options);

// The gradient of det a.
Tensor Cofactor(const Tensor& a);

// These take directions e₁ ... eₖ and then a, all of one shape, and give the
// k-th derivative along them of Cofactor(a) or of MatrixExp(a)ᵀ. A direction
// of zeros gives zeros.
Tensor CofactorDerivative(Inputs directions_and_matrix);
Tensor MatrixExpDerivative(Inputs directions_and_matrix);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_LINALG_LINALG_H_
