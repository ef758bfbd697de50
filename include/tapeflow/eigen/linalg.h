// Linear algebra on Eigen matrices of doubles or active scalars, with the names
// and conventions of the ops on tensors. Operands may mix scalar types. A
// factorisation that fails is an error, while a matrix that holds ∞ or NaN
// gives NaN.

#ifndef TAPEFLOW_EIGEN_LINALG_H_
#define TAPEFLOW_EIGEN_LINALG_H_

#include <Eigen/Core>
#include <utility>

#include "tapeflow/base/tree.h"
#include "tapeflow/eigen/blocks.h"
#include "tapeflow/eigen/cholesky.h"
#include "tapeflow/eigen/determinant.h"
#include "tapeflow/eigen/eigenproblem.h"
#include "tapeflow/eigen/least_squares.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/refinement.h"

namespace tapeflow {
namespace internal::scalar {

template <class Block>
Dense<typename Block::Scalar> CheckedSquare(const char* who, const Block& a) {
  if (a.rows() != a.cols())
    ThrowBadMatrix(who, ShapeText(a), " is not a square matrix");
  return a;
}

template <class Lhs, class Rhs>
void CheckSameRows(const char* who, const Lhs& a, const Rhs& b) {
  if (a.rows() == b.rows()) return;
  ThrowBadMatrix(who, "the matrix is ", ShapeText(a),
                 " and the right-hand side ", ShapeText(b),
                 "; they need the same number of rows");
}

template <class X>
Dense<X> Symmetrized(const Dense<X>& a) {
  return Each(Added(a, Transposed(a)), [](const X& x) { return x * 0.5; });
}

// The type of the x in a x = b.
template <class Lhs, class Rhs>
using Solution =
    Eigen::Matrix<Deepest<typename Lhs::Scalar, typename Rhs::Scalar>,
                  Lhs::ColsAtCompileTime, Rhs::ColsAtCompileTime>;

}  // namespace internal::scalar

// The x for which a x = b. An exactly singular `a` is an error.
template <class Lhs, class Rhs>
internal::scalar::Solution<Lhs, Rhs> Solve(const Eigen::MatrixBase<Lhs>& a,
                                           const Eigen::MatrixBase<Rhs>& b) {
  namespace scalar = internal::scalar;
  scalar::CheckSameRows("Solve", a, b);
  return scalar::SolveSquare("Solve", scalar::CheckedSquare("Solve", a),
                             scalar::Dense<typename Rhs::Scalar>(b));
}

// The x that minimises |a x - b|, or for a wide `a` the shortest x that solves
// a x = b. An `a` without full rank is an error.
template <class Lhs, class Rhs>
internal::scalar::Solution<Lhs, Rhs> LeastSquares(
    const Eigen::MatrixBase<Lhs>& a, const Eigen::MatrixBase<Rhs>& b) {
  internal::scalar::CheckSameRows("LeastSquares", a, b);
  return internal::scalar::LeastSquaresOf<typename Lhs::Scalar,
                                          typename Rhs::Scalar>(
      a, b, internal::scalar::Rank::kChecked);
}

// a⁻¹. An exactly singular `a` is an error. Solve is cheaper and more accurate
// than a product with this.
template <class Square>
typename Square::PlainObject Inverse(const Eigen::MatrixBase<Square>& a) {
  namespace scalar = internal::scalar;
  using Doubles = scalar::Dense<scalar::LazyDouble<Square>>;
  return scalar::SolveSquare("Inverse", scalar::CheckedSquare("Inverse", a),
                             Doubles(Doubles::Identity(a.rows(), a.rows())));
}

// The determinant. Its derivatives of every order are right at singular
// matrices too.
template <class Square>
typename Square::Scalar Det(const Eigen::MatrixBase<Square>& a) {
  namespace scalar = internal::scalar;
  const auto square = scalar::CheckedSquare("Det", a);
  if (scalar::IsFinite(square)) return scalar::DeterminantOf(square);
  return scalar::NanMatrix<typename Square::Scalar>(square, 1, 1).value();
}

// det a = sign · exp(log_abs). A singular matrix gives 0 and -∞.
template <class T>
struct MatrixLogDetResult {
  T sign = 1;
  T log_abs = 0;
  TAPEFLOW_FIELDS(sign, log_abs);
};

// The determinant as a sign and a logarithm, which does not overflow.
template <class Square>
MatrixLogDetResult<typename Square::Scalar> LogDet(
    const Eigen::MatrixBase<Square>& a) {
  namespace scalar = internal::scalar;
  const auto [sign, log_abs] =
      scalar::LogDeterminantOf(scalar::CheckedSquare("LogDet", a));
  return {sign, log_abs};
}

// The lower triangular l with a positive diagonal for which l lᵀ is
// (a + aᵀ) / 2, which must be positive definite.
template <class Square>
typename Square::PlainObject Cholesky(const Eigen::MatrixBase<Square>& a) {
  namespace scalar = internal::scalar;
  auto l = scalar::Symmetrized(scalar::CheckedSquare("Cholesky", a));
  if (!scalar::IsFinite(l))
    return scalar::NanMatrix<typename Square::Scalar>(l, l.rows(), l.cols());
  if (!scalar::FactorCholesky(l))
    scalar::ThrowBadMatrix("Cholesky", "the matrix is not positive definite");
  return scalar::kLower.Mask(std::move(l));
}

// The eigenvalues of (a + aᵀ) / 2 in ascending order, and its unit eigenvectors
// as columns. The first entry of largest magnitude in each is positive.
template <class T, int kSize = Eigen::Dynamic>
struct MatrixEighResult {
  Eigen::Matrix<T, kSize, 1> values;
  Eigen::Matrix<T, kSize, kSize> vectors;
  TAPEFLOW_FIELDS(values, vectors);
};

// Solves the symmetric eigenproblem. The eigenvectors of equal eigenvalues have
// no derivatives, and get NaN.
template <class Square>
MatrixEighResult<typename Square::Scalar, Square::RowsAtCompileTime> Eigh(
    const Eigen::MatrixBase<Square>& a) {
  namespace scalar = internal::scalar;
  using A = typename Square::Scalar;
  using Doubles = scalar::Dense<scalar::LazyDouble<A>>;
  const auto symmetric = scalar::Symmetrized(scalar::CheckedSquare("Eigh", a));
  const Eigen::Index n = symmetric.rows();
  if (n == 0) return {};
  if (!scalar::IsFinite(symmetric))
    return {scalar::NanMatrix<A>(symmetric, n, 1),
            scalar::NanMatrix<A>(symmetric, n, n)};
  const Eigen::SelfAdjointEigenSolver<Doubles> solver(
      scalar::Doubles(symmetric));
  if (solver.info() != Eigen::Success)
    scalar::ThrowBadMatrix("Eigh", "the iteration did not converge");
  Doubles values(n, n + 1);
  values.leftCols(n) = solver.eigenvectors();
  values.col(n) = solver.eigenvalues();
  for (Eigen::Index j = 0; j < n; ++j) {
    if (values(scalar::LargestInColumn(values, j), j) < 0)
      scalar::ScaleColumn(values, j, -1.0);
  }
  const scalar::Dense<A> pairs = scalar::Eigenpairs(symmetric, values);
  return {pairs.col(n), pairs.leftCols(n)};
}

}  // namespace tapeflow

#endif  // TAPEFLOW_EIGEN_LINALG_H_
