// Linear algebra on the last two axes, for floating dtypes. Leading axes are a
// batch, and broadcast. A factorisation that fails is an error that names the
// batch element, while a matrix that holds ∞ or NaN gives NaN.

#ifndef TAPEFLOW_OPS_LINALG_H_
#define TAPEFLOW_OPS_LINALG_H_

#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {

// The x for which a x = b. A `b` of rank 1 is a vector, and any other is a
// matrix. An exactly singular `a` is an error.
Tensor Solve(const Tensor& a, const Tensor& b);

// How TriangularSolve reads its matrix.
struct TriangularOptions {
  // Which triangle of `a` is read.
  bool lower = true;
  // Solves aᵀ x = b.
  bool transpose = false;
  // Takes the diagonal to be 1, and does not read it.
  bool unit_diagonal = false;
};
// Solve for a triangular `a`, by substitution.
Tensor TriangularSolve(const Tensor& a, const Tensor& b,
                       TriangularOptions options = {});

// The x that minimises |a x - b|, or for a wide `a` the shortest x that solves
// a x = b. `b` is as in Solve. An `a` without full rank is an error.
Tensor LeastSquares(const Tensor& a, const Tensor& b);

// a⁻¹. To apply it to a vector, Solve is faster and more accurate.
Tensor Inverse(const Tensor& a);

// The determinant. Its derivatives of every order are right at singular
// matrices too.
Tensor Det(const Tensor& a);

// det a = sign · exp(log_abs). A singular matrix gives 0 and -∞.
struct LogDetResult {
  Tensor sign, log_abs;
  TAPEFLOW_FIELDS(sign, log_abs);
};
// The determinant as a logarithm, which does not overflow.
LogDetResult LogDet(const Tensor& a);

// The lower triangular l with a positive diagonal for which l lᵀ is
// (a + aᵀ) / 2, which must be positive definite.
Tensor Cholesky(const Tensor& a);

// a = q r. For an m x n matrix and k = min(m, n), q is m x k with orthonormal
// columns, and r is k x n, upper triangular, and not negative on its diagonal.
struct QrResult {
  Tensor q, r;
  TAPEFLOW_FIELDS(q, r);
};
// The thin QR factorisation: auto [q, r] = Qr(a).
QrResult Qr(const Tensor& a);

// The eigenvalues of (a + aᵀ) / 2 in ascending order, and its unit eigenvectors
// as columns. The first entry of largest magnitude in each is positive.
struct EighResult {
  Tensor values, vectors;
  TAPEFLOW_FIELDS(values, vectors);
};
// The eigendecomposition of a symmetric matrix.
EighResult Eigh(const Tensor& a);

// a = u diag(s) vt, with min(m, n) singular values in descending order. The
// columns of u are signed as Eigh's are.
struct SvdResult {
  Tensor u, s, vt;
  TAPEFLOW_FIELDS(u, s, vt);
};
// The thin singular value decomposition: auto [u, s, vt] = Svd(a).
SvdResult Svd(const Tensor& a);

// I + a + a²/2! + ...
Tensor MatrixExp(const Tensor& a);

namespace internal {

// The inputs are b and then a, because the op is linear in b. With `chain` it
// carries the zero rule: a column of zeros in b gives zeros whatever a is, and
// a singular a gives ∞ or NaN, not an error.
struct SolveAttributes {
  bool chain = false;
  bool transpose = false;
};
extern const Schema<SolveAttributes> kSolve;

struct TriangularSolveAttributes {
  SolveAttributes solve;
  bool lower = true;
  bool unit_diagonal = false;
};
extern const Schema<TriangularSolveAttributes> kTriangularSolve;

struct QrAttributes {
  bool needs_full_rank = false;
};
extern const Schema<QrAttributes> kQr;

extern const OpDef kInverse, kDet, kLogDet, kCholesky, kEigh, kSvd, kMatrixExp;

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

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_LINALG_H_
