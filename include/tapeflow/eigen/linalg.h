// Linear algebra on Eigen matrices of doubles or active scalars, with the names
// and conventions of the ops on tensors. Operands may mix scalar types. A
// factorisation that fails is an error, while a matrix that holds ∞ or NaN
// gives NaN.

#ifndef TAPEFLOW_EIGEN_LINALG_H_
#define TAPEFLOW_EIGEN_LINALG_H_

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>
#include <utility>

#include "tapeflow/base/error.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/base/tree.h"
#include "tapeflow/eigen/blocks.h"
#include "tapeflow/eigen/cholesky.h"
#include "tapeflow/eigen/determinant.h"
#include "tapeflow/eigen/eigenproblem.h"
#include "tapeflow/eigen/lu.h"
#include "tapeflow/eigen/qr.h"

namespace tapeflow {
namespace internal::scalar {

template <class... Parts>
[[noreturn]] void ThrowBadMatrix(const char* who, const Parts&... parts) {
  ThrowError(ErrorCode::kInvalidArgument, who, parts...);
}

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
bool IsFinite(const Dense<X>& a) {
  return std::all_of(a.data(), a.data() + a.size(),
                     [](const X& x) { return std::isfinite(ToDouble(x)); });
}

// A result of `a` that is NaN, as its derivatives are.
template <class A, class X>
Dense<A> NotNumbers(const Dense<X>& a, Eigen::Index rows, Eigen::Index cols) {
  const A nan = std::accumulate(a.data(), a.data() + a.size(), X(0)) *
                std::numeric_limits<double>::quiet_NaN();
  return Each(Dense<A>(rows, cols), [&](const A& /*unset*/) { return nan; });
}

template <class X>
Dense<X> Symmetrized(const Dense<X>& a) {
  return Each(Added(a, Transposed(a)), [](const X& x) { return x * 0.5; });
}

template <class X, class Y>
Dense<Deepest<X, Y>> SolveSquare(const char* who, const Dense<X>& a,
                                 const Dense<Y>& b) {
  if (!IsFinite(a)) return NotNumbers<Deepest<X, Y>>(a, b.rows(), b.cols());
  using Method = LuMethod<LazyDouble<X>>;
  auto factors = std::make_shared<typename Method::Factors>();
  factors->lu = FactorLu(Doubles(a), factors->pivots);
  if (HasZeroPivot(factors->lu)) ThrowBadMatrix(who, "the matrix is singular");
  return SolveBy(Method{std::move(factors)}, a, b, Arithmetic::kValues);
}

// The triangular factor of the values of a tall matrix.
template <class Double>
Dense<Double> FullRankFactor(const Dense<Double>& a) {
  Dense<Double> packed = a;
  Dense<Double> taus(a.cols(), 1);
  Reflect(packed, taus);
  const Dense<Double> r = packed.topRows(a.cols());
  const double noise =
      static_cast<double>(a.rows()) * std::numeric_limits<double>::epsilon();
  for (Eigen::Index k = 0; k < a.cols(); ++k) {
    if (std::fabs(r(k, k)) <= noise * a.col(k).norm())
      ThrowBadMatrix("LeastSquares", "the matrix does not have full rank");
  }
  return kUpper.Mask(r);
}

// Write the tall one of a and aᵀ as q r, with r held constant. Then q is nearly
// orthonormal, so its normal equations lose no accuracy, and they are products
// and solves.
template <class X, class Y>
Dense<Deepest<X, Y>> LeastSquaresOf(const Dense<X>& a, const Dense<Y>& b) {
  constexpr Arithmetic kValues = Arithmetic::kValues;
  constexpr const char* kWho = "LeastSquares";
  if (!IsFinite(a)) return NotNumbers<Deepest<X, Y>>(a, a.cols(), b.cols());
  const bool is_tall = a.rows() >= a.cols();
  const Dense<X> wide = is_tall ? Transposed(a) : a;
  const auto r = FullRankFactor(Transposed(Doubles(wide)));
  const Dense<X> qt = SolveBy(kLower, Transposed(r), wide, kValues);
  const Dense<X> q = Transposed(qt);
  const Dense<X> gram = Multiply(qt, q, kValues);
  if (is_tall) {
    return SolveBy(kUpper, r, SolveSquare(kWho, gram, Multiply(qt, b, kValues)),
                   kValues);
  }
  return Multiply(
      q, SolveSquare(kWho, gram, SolveBy(kLower, Transposed(r), b, kValues)),
      kValues);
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
                                          typename Rhs::Scalar>(a, b);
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
  return scalar::NotNumbers<typename Square::Scalar>(square, 1, 1).value();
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
  using A = typename Square::Scalar;
  using std::fabs, std::log;
  const auto square = scalar::CheckedSquare("LogDet", a);
  if (!scalar::IsFinite(square)) {
    const A nan = scalar::NotNumbers<A>(square, 1, 1).value();
    return {nan, nan};
  }
  scalar::Pivots pivots;
  const auto lu = scalar::FactorLu(square, pivots);
  double sign = scalar::SignOf(pivots);
  A log_abs = 0;
  for (Eigen::Index k = 0; k < lu.rows(); ++k) {
    if (lu(k, k) == 0) {
      // There is no derivative here, and a finite one would mislead.
      const A nan = scalar::NotNumbers<A>(square, 1, 1).value();
      return {0,
              scalar::WithValue(nan, -std::numeric_limits<double>::infinity())};
    }
    if (lu(k, k) < 0) sign = -sign;
    log_abs += log(fabs(lu(k, k)));
  }
  return {sign, log_abs};
}

// The lower triangular l with a positive diagonal for which l lᵀ is
// (a + aᵀ) / 2, which must be positive definite.
template <class Square>
typename Square::PlainObject Cholesky(const Eigen::MatrixBase<Square>& a) {
  namespace scalar = internal::scalar;
  auto l = scalar::Symmetrized(scalar::CheckedSquare("Cholesky", a));
  if (!scalar::IsFinite(l))
    return scalar::NotNumbers<typename Square::Scalar>(l, l.rows(), l.cols());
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
    return {scalar::NotNumbers<A>(symmetric, n, 1),
            scalar::NotNumbers<A>(symmetric, n, n)};
  const Eigen::SelfAdjointEigenSolver<Doubles> solver(
      scalar::Doubles(symmetric));
  if (solver.info() != Eigen::Success)
    scalar::ThrowBadMatrix("Eigh", "the iteration did not converge");
  Doubles values(n, n + 1);
  values.leftCols(n) = solver.eigenvectors();
  values.col(n) = solver.eigenvalues();
  for (Eigen::Index j = 0; j < n; ++j) {
    const double* column = values.data() + j * n;
    const double largest = *std::max_element(
        column, column + n,
        [](double x, double y) { return std::fabs(x) < std::fabs(y); });
    if (largest < 0) values.col(j) *= -1;
  }
  const scalar::Dense<A> pairs = scalar::Eigenpairs(symmetric, values);
  return {pairs.col(n), pairs.leftCols(n)};
}

}  // namespace tapeflow

#endif  // TAPEFLOW_EIGEN_LINALG_H_
