// The ops through which gradients reuse a factorisation and its structure.

#ifndef TAPEFLOW_SRC_OPS_LINALG_FACTOR_OPS_H_
#define TAPEFLOW_SRC_OPS_LINALG_FACTOR_OPS_H_

#include "src/core/op.h"
#include "tapeflow/ops/linalg.h"

namespace tapeflow::internal {

// The LU factors of an n x n matrix for Solve, in whose name it refuses a
// singular one. The first n rows hold both triangles, and one more holds the
// row that each step swapped. It has no derivative.
extern const OpDef kLu;

// Solve, with inputs b, a and Lu(a). The value comes from the factors, and the
// derivative goes to a.
extern const Schema<SolveAttributes> kLuSolve;

// The adjoint of a, from the adjoint of l = Cholesky(a) and from l.
extern const OpDef kCholeskyGradient;

// One triangle of a bᵀ, under the zero rule, for a and b of one shape.
struct TriangleAttributes {
  bool lower = true;
  bool strict = false;  // Without the diagonal.
};
extern const Schema<TriangleAttributes> kTriangleOfProduct;

// The symmetric matrix that has the lower triangle of `x`.
Tensor MirrorLower(const Tensor& x);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_LINALG_FACTOR_OPS_H_
