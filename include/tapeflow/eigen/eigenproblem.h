// The symmetric eigenproblem of active scalars, by perturbation theory. Eigen's
// iteration stops once the values have converged, which on a diagonal matrix is
// before it has touched any derivative.

#ifndef TAPEFLOW_EIGEN_EIGENPROBLEM_H_
#define TAPEFLOW_EIGEN_EIGENPROBLEM_H_

#include <Eigen/Core>
#include <Eigen/Eigenvalues>
#include <algorithm>
#include <limits>

#include "tapeflow/eigen/blocks.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/products.h"

namespace tapeflow::internal::scalar {

// With C = Vᵀ da V, dλ is the diagonal of C, and dV is V times the rest of C
// over the gaps λ[j] - λ[i].
template <class T>
struct EigenpairRule {
  // Across a gap of zero, only a zero has a quotient.
  Dense<T> OverGaps(Dense<T> c) const {
    const Eigen::Index n = c.rows();
    for (Eigen::Index j = 0; j < n; ++j) {
      for (Eigen::Index i = 0; i < n; ++i) {
        const T gap = pairs.coeff(j, n) - pairs.coeff(i, n);
        const T slope =
            gap == 0 ? std::numeric_limits<T>::quiet_NaN() : 1 / gap;
        c.coeffRef(i, j) = i == j ? T(0) : ChainTimes(c.coeff(i, j), slope);
      }
    }
    return c;
  }

  Dense<T> Push(const Dense<T>& da, const Dense<T>& /*db*/) const {
    const Eigen::Index n = pairs.rows();
    const Dense<T> v = CopyOf(pairs.data(), n, n);
    const Dense<T> c = Multiply(Transposed(v), Multiply(da, v));
    const Dense<T> dv = Multiply(v, OverGaps(c));
    Dense<T> dy(n, n + 1);
    std::copy_n(dv.data(), dv.size(), dy.data());
    for (Eigen::Index k = 0; k < n; ++k) dy.coeffRef(k, n) = c.coeff(k, k);
    return dy;
  }

  void Pull(const Dense<T>& dy, Dense<T>* da, Dense<T>* /*db*/) const {
    const Eigen::Index n = pairs.rows();
    const Dense<T> v = CopyOf(pairs.data(), n, n);
    const Dense<T> vt = Transposed(v);
    Dense<T> c = OverGaps(Multiply(vt, CopyOf(dy.data(), n, n)));
    for (Eigen::Index k = 0; k < n; ++k) c.coeffRef(k, k) = dy.coeff(k, n);
    *da = Multiply(Multiply(v, c), vt);
  }

  Dense<T> pairs;
};

// `pairs` with its derivatives. It has the eigenvectors of the values of the
// symmetric `a`, and then a column of their eigenvalues.
template <class A>
Dense<A> Eigenpairs(const Dense<A>& a, const Dense<double>& pairs) {
  if constexpr (Active<A>) {
    using T = typename A::Value;
    const Dense<T> y = Eigenpairs(MatrixBeneath<A>(a), pairs);
    return ChainMatrices<A>(y, EigenpairRule<T>{y}, a);
  } else {
    return pairs;
  }
}

}  // namespace tapeflow::internal::scalar

namespace Eigen {

// Eigen's class, with the values that it gives on doubles.
// NOLINTBEGIN(readability-identifier-naming)
template <class Square>
  requires tapeflow::internal::scalar::Active<typename Square::Scalar>
class SelfAdjointEigenSolver<Square> {
 public:
  using MatrixType = Square;
  using Scalar = typename Square::Scalar;
  using RealScalar = Scalar;
  using EigenvectorsType =
      Matrix<Scalar, Square::RowsAtCompileTime, Square::RowsAtCompileTime,
             ColMajor, Square::MaxRowsAtCompileTime,
             Square::MaxRowsAtCompileTime>;
  using RealVectorType = typename internal::plain_col_type<Square>::type;

  SelfAdjointEigenSolver() = default;
  explicit SelfAdjointEigenSolver(Index /*size*/) {}
  template <class Input>
  explicit SelfAdjointEigenSolver(const EigenBase<Input>& a,
                                  int options = ComputeEigenvectors) {
    compute(a, options);
  }

  // The derivatives need the eigenvectors, whatever the options.
  template <class Input>
  SelfAdjointEigenSolver& compute(const EigenBase<Input>& a,
                                  int /*options*/ = ComputeEigenvectors) {
    const Dense symmetric = FromLower(a.derived());
    return Adopt(
        symmetric,
        Plain().compute(tapeflow::internal::scalar::Doubles(symmetric)));
  }
  SelfAdjointEigenSolver& computeDirect(const Square& a,
                                        int /*options*/ = ComputeEigenvectors) {
    const Dense symmetric = FromLower(a);
    return Adopt(
        symmetric,
        Plain().computeDirect(tapeflow::internal::scalar::Doubles(symmetric)));
  }

  const EigenvectorsType& eigenvectors() const { return m_eivec; }
  const RealVectorType& eigenvalues() const { return values_; }
  ComputationInfo info() const { return info_; }

  Square operatorSqrt() const {
    return m_eivec * values_.cwiseSqrt().asDiagonal() * m_eivec.transpose();
  }
  Square operatorInverseSqrt() const {
    return m_eivec * values_.cwiseInverse().cwiseSqrt().asDiagonal() *
           m_eivec.transpose();
  }

 protected:
  // GeneralizedSelfAdjointEigenSolver knows it by this name.
  EigenvectorsType m_eivec;

 private:
  using Dense = tapeflow::internal::scalar::Dense<Scalar>;
  using Plain = SelfAdjointEigenSolver<
      typename tapeflow::internal::scalar::Rebound<Square, double>::Type>;

  static Dense FromLower(const Dense& a) {
    return a.template selfadjointView<Lower>();
  }

  SelfAdjointEigenSolver& Adopt(const Dense& symmetric, const Plain& plain) {
    const Index n = symmetric.rows();
    MatrixXd values(n, n + 1);
    values.leftCols(n) = plain.eigenvectors();
    values.col(n) = plain.eigenvalues();
    const Dense pairs =
        tapeflow::internal::scalar::Eigenpairs(symmetric, values);
    m_eivec = pairs.leftCols(n);
    values_ = pairs.col(n);
    info_ = plain.info();
    return *this;
  }

  RealVectorType values_;
  ComputationInfo info_ = InvalidInput;
};
// NOLINTEND(readability-identifier-naming)

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_EIGENPROBLEM_H_
