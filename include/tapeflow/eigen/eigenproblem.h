// The self-adjoint eigenproblem of active scalars, by perturbation theory.
// Eigen's iteration stops once the values have converged, which on a diagonal
// matrix is before it has touched any derivative.

#ifndef TAPEFLOW_EIGEN_EIGENPROBLEM_H_
#define TAPEFLOW_EIGEN_EIGENPROBLEM_H_

#include <Eigen/Core>
#include <Eigen/Eigenvalues>
#include <algorithm>
#include <cmath>
#include <complex>

#include "tapeflow/eigen/blocks.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/products.h"
#include "tapeflow/eigen/refinement.h"
#include "tapeflow/eigen/singularity.h"

namespace tapeflow::internal::scalar {

// With C = Vᵀ da V, dλ is the diagonal of C, and dV is V times the rest of C
// over the gaps λ[j] - λ[i].
template <class T>
struct EigenpairRule {
  Dense<T> OverGaps(Dense<T> c) const {
    const Eigen::Index n = c.rows();
    for (Eigen::Index j = 0; j < n; ++j) {
      for (Eigen::Index i = 0; i < n; ++i) {
        const T gap = pairs.coeff(j, n) - pairs.coeff(i, n);
        c.coeffRef(i, j) = i == j ? T(0) : ChainTimes(c.coeff(i, j), 1 / gap);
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

template <class A>
Dense<A> DistinctEigenpairs(const Dense<A>& a, const Dense<double>& pairs) {
  if constexpr (Active<A>) {
    using T = typename A::Value;
    const Dense<T> y = DistinctEigenpairs(MatrixBeneath<A>(a), pairs);
    return ChainMatrices<A>(y, EigenpairRule<T>{y}, a);
  } else {
    return pairs;
  }
}

// In a direction that couples equal eigenvalues, they have no curvature and
// their vectors no slope.
template <class S>
Dense<S> RefineEigenpairs(const Dense<S>& a,
                          const Dense<PlainCoefficient<S>>& v,
                          const double* values, const Ties& ties) {
  const Eigen::Index n = a.rows();
  const SingularSystem<S> x = RefineSingularSystem(a, v, values, v, ties);
  Dense<S> y = Beside(x.v, Dense<S>(n, 1));
  for (Eigen::Index begin = 0, end = 0; begin < n; begin = end) {
    end = ties.EndOfRun(begin);
    const Dense<S> couplings = Couplings(x.middle, begin, end);
    const S kink = SumOver(couplings, Kink<S>);
    for (Eigen::Index k = begin; k < end; ++k) {
      y.coeffRef(k, n) = Revalued(x.middle.coeff(k, k), values[k]) + kink;
      if constexpr (kIsComplex<S>) {
        // Eigen makes a vector's first entry real. Where that is zero its phase
        // jumps, and any smooth one serves.
        if (SizeOf(v(0, k)) > LeastGap(kOrderOf<S>))
          ScaleColumn(y, k, PhaseKeeper(y(0, k)));
      }
    }
    AddToColumns(y, begin, end, SingularityInAll(couplings));
  }
  return y;
}

// `pairs` with its derivatives. It has the eigenvectors of the values of the
// self-adjoint `a`, and then a column of their eigenvalues.
template <class S>
Dense<S> Eigenpairs(const Dense<S>& a,
                    const Dense<PlainCoefficient<S>>& pairs) {
  if constexpr (ActiveCoefficient<S>) {
    const Eigen::Index n = a.rows();
    const Dense<double> values =
        Each(Columns(pairs, n, 1), [](const auto& x) { return std::real(x); });
    const Ties ties(values.data(), n, kOrderOf<S>);
    if constexpr (!kIsComplex<S>) {
      if (!ties.any()) return DistinctEigenpairs(a, pairs);
    }
    return RefineEigenpairs(a, Columns(pairs, 0, n), values.data(), ties);
  } else {
    return pairs;
  }
}

// The square root of the positive definite `a`, whose values have the
// eigenvectors `v` and the eigenvalues `values`. It refines x² = a in the basis
// v, and so does not need the vectors' derivatives.
template <class S>
Dense<S> DefiniteRoot(const Dense<S>& a, const Dense<S>& v,
                      const Dense<double>& values) {
  const Eigen::Index n = a.rows();
  const Dense<double> roots =
      Each(values, [](double x) { return std::sqrt(x); });
  const Dense<S> turned = Product(Adjoint(v), Product(a, v));
  Dense<S> x(n, n);
  for (Eigen::Index k = 0; k < n; ++k) x.coeffRef(k, k) = roots(k);
  for (int pass = 0; pass < kOrderOf<S>; ++pass) {
    const Dense<S> residual = Added(Negated(Product(x, x)), turned);
    for (Eigen::Index j = 0; j < n; ++j) {
      for (Eigen::Index i = 0; i < n; ++i)
        x.coeffRef(i, j) += Variation(residual(i, j)) / (roots(i) + roots(j));
    }
  }
  return Product(v, Product(x, Adjoint(v)));
}

}  // namespace tapeflow::internal::scalar

namespace Eigen {

// Eigen's class, with the values that it gives on doubles.
template <class Square>
  requires internal::tf::ActiveCoefficient<typename Square::Scalar>
class SelfAdjointEigenSolver<Square> {
 public:
  using MatrixType = Square;
  using Scalar = typename Square::Scalar;
  using RealScalar = typename Square::RealScalar;
  using EigenvectorsType =
      Matrix<Scalar, Square::RowsAtCompileTime, Square::RowsAtCompileTime,
             ColMajor, Square::MaxRowsAtCompileTime,
             Square::MaxRowsAtCompileTime>;
  using RealVectorType =
      typename internal::plain_col_type<Square, RealScalar>::type;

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
    return Adopt(symmetric,
                 Plain().compute(internal::tf::PlainValues(symmetric)));
  }
  SelfAdjointEigenSolver& computeDirect(const Square& a,
                                        int /*options*/ = ComputeEigenvectors) {
    const Dense symmetric = FromLower(a);
    return Adopt(symmetric,
                 Plain().computeDirect(internal::tf::PlainValues(symmetric)));
  }
  template <class Beneath>
  SelfAdjointEigenSolver& computeFromTridiagonal(
      const RealVectorType& diagonal, const Beneath& beneath,
      int /*options*/ = ComputeEigenvectors) {
    Dense a(diagonal.size(), diagonal.size());
    for (Index k = 0; k < a.rows(); ++k) {
      a(k, k) = diagonal[k];
      if (k > 0) a(k, k - 1) = beneath[k - 1];
    }
    return compute(a);
  }

  const EigenvectorsType& eigenvectors() const { return m_eivec; }
  const RealVectorType& eigenvalues() const { return values_; }
  ComputationInfo info() const { return info_; }

  Square operatorSqrt() const {
    if (IsDefinite()) return Root();
    return m_eivec * values_.cwiseSqrt().asDiagonal() * m_eivec.adjoint();
  }
  Square operatorInverseSqrt() const {
    if (IsDefinite()) return Root().inverse();
    return m_eivec * values_.cwiseInverse().cwiseSqrt().asDiagonal() *
           m_eivec.adjoint();
  }

 protected:
  // GeneralizedSelfAdjointEigenSolver knows it by this name.
  EigenvectorsType m_eivec;

 private:
  using Dense = internal::tf::Dense<Scalar>;
  using Number = internal::tf::PlainCoefficient<Scalar>;
  using Plain = SelfAdjointEigenSolver<
      typename internal::tf::Rebound<Square, Number>::Type>;

  static Dense FromLower(const Dense& a) {
    Dense whole = a.template selfadjointView<Lower>();
    for (Index k = 0; k < a.rows(); ++k) whole(k, k) = numext::real(a(k, k));
    return whole;
  }

  bool IsDefinite() const { return values_.size() > 0 && values_[0] > 0; }

  Dense Root() const {
    return internal::tf::DefiniteRoot(
        symmetric_,
        internal::tf::Constants<Scalar>(
            internal::tf::PlainValues<Scalar>(m_eivec)),
        internal::tf::Doubles<RealScalar>(values_));
  }

  SelfAdjointEigenSolver& Adopt(const Dense& symmetric, const Plain& plain) {
    const Index n = symmetric.rows();
    MatrixX<Number> values(n, n + 1);
    values.leftCols(n) = plain.eigenvectors();
    values.col(n) = plain.eigenvalues();
    const Dense pairs = internal::tf::Eigenpairs(symmetric, values);
    m_eivec = pairs.leftCols(n);
    values_ = pairs.col(n).real();
    symmetric_ = symmetric;
    info_ = plain.info();
    return *this;
  }

  Dense symmetric_;
  RealVectorType values_;
  ComputationInfo info_ = InvalidInput;
};

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_EIGENPROBLEM_H_
