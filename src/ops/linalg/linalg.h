// The linear algebra that gradient functions need and users do not.

#ifndef TAPEFLOW_SRC_OPS_LINALG_LINALG_H_
#define TAPEFLOW_SRC_OPS_LINALG_LINALG_H_

#include "src/core/schema.h"
#include "tapeflow/ops/linalg.h"

namespace tapeflow::internal {

// Solves that carry the zero rule. See SolveAttributes.
Tensor ChainSolve(const Tensor& a, const Tensor& b, bool transpose);
Tensor ChainTriangularSolve(const Tensor& a, const Tensor& b,
                            TriangularOptions options);

// The gradient of det a.
extern const OpDef kCofactor;

// These take directions e₁ ... eₖ and then a, all of one shape, and give the
// k-th derivative along them of Cofactor(a) or of MatrixExp(a)ᵀ. A direction
// of zeros gives zeros.
extern const OpDef kCofactorDerivative, kMatrixExpDerivative;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_LINALG_LINALG_H_
