// The Cholesky factorisation of active scalars, which is one step when it is
// large.

#ifndef TAPEFLOW_EIGEN_CHOLESKY_H_
#define TAPEFLOW_EIGEN_CHOLESKY_H_

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <cmath>
#include <type_traits>
#include <utility>

#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/eigen/products.h"
#include "tapeflow/eigen/solves.h"
#include "tapeflow/eigen/unspecialized.h"

namespace tapeflow::internal::scalar {

// With Φ the lower triangle with half its diagonal, and G = L⁻ᵀ Φ(Lᵀ L̄) L⁻¹,
// the adjoint of the triangle that was read is Φ(G + Gᵀ).
template <class T>
struct CholeskyRule {
  static Dense<T> Phi(Dense<T> a) {
    for (Eigen::Index k = 0; k < a.rows(); ++k) a.coeffRef(k, k) *= 0.5;
    return kLower.Mask(std::move(a));
  }

  void Pull(const Dense<T>& dl, Dense<T>* da, Dense<T>* /*db*/) const {
    const Dense<T> upper = Transposed(l);
    const Dense<T> g =
        SolveBy(kUpper, upper,
                Transposed(SolveBy(kUpper, upper,
                                   Phi(Multiply(upper, kLower.Mask(dl))))));
    *da = Phi(Added(g, Transposed(g)));
  }

  Dense<T> l;
};

// Replaces the lower triangle of `a` by its factor. False if the matrix is not
// positive definite.
template <class Square>
bool FactorCholesky(Square& a) {
  using A = typename Square::Scalar;
  using std::sqrt;
  const Eigen::Index n = a.rows();
  if constexpr (!Active<A>) {
    return Eigen::internal::llt_inplace<A, Eigen::Lower>::blocked(a) == -1;
  } else if constexpr (Backward<A> && kMayBeLarge<Square>) {
    if (n >= kLargeOrder) {
      using T = typename A::Value;
      const Dense<A> lower = kLower.Mask(Dense<A>(a));
      Dense<T> l = MatrixBeneath<A>(lower);
      if (!FactorCholesky(l)) return false;
      const Dense<A> factor = ChainMatrices<A>(l, CholeskyRule<T>{l}, lower);
      for (Eigen::Index j = 0; j < n; ++j) {
        for (Eigen::Index i = j; i < n; ++i)
          a.coeffRef(i, j) = factor.coeff(i, j);
      }
      return true;
    }
  }
  for (Eigen::Index k = 0; k < n; ++k) {
    if (a.coeff(k, k) <= 0) return false;
    const A root = a.coeffRef(k, k) = sqrt(a.coeff(k, k));
    for (Eigen::Index i = k + 1; i < n; ++i) a.coeffRef(i, k) /= root;
    for (Eigen::Index j = k + 1; j < n; ++j) {
      for (Eigen::Index i = j; i < n; ++i)
        a.coeffRef(i, j) -= a.coeff(i, k) * a.coeff(j, k);
    }
  }
  return true;
}

}  // namespace tapeflow::internal::scalar

namespace Eigen::internal {

// Each function gives -1 if the matrix is positive definite.
template <tf::Active A>
struct llt_inplace<A, Lower> {
  template <class Square>
  static Index blocked(Square& a) {
    return tf::FactorCholesky(a) ? -1 : 0;
  }

  // The factor of l lᵀ + weight v vᵀ. Eigen's rotations skip the zeros of v.
  template <class Square, class Column>
  static Index rankUpdate(Square& l, const Column& v, const A& weight) {
    Matrix<A, Dynamic, 1> w = v;
    for (Index k = 0; k < l.rows(); ++k) {
      const A old = l.coeff(k, k);
      const A square = old * old + weight * w[k] * w[k];
      if (square <= 0) return k;
      l.coeffRef(k, k) = sqrt(square);
      const A growth = l.coeff(k, k) / old;
      const A shear = w[k] / old;
      for (Index i = k + 1; i < l.rows(); ++i) {
        const A entry = l.coeff(i, k);
        l.coeffRef(i, k) = (entry + weight * shear * w[i]) / growth;
        w[i] = (w[i] - shear * entry) / growth;
      }
    }
    return -1;
  }
};

}  // namespace Eigen::internal

// Eigen finds the matrix's norm by a branch for each column, and under Trace
// each would be a guard.
template <Eigen::internal::tf::ActiveMatrix M, int kTriangle>
  requires Eigen::internal::tf::Symbolic<typename M::Scalar> &&
           std::is_same_v<M, typename M::PlainObject>
class Eigen::LLT<M, kTriangle>
    : public LLT<internal::tf::Unspecialized<M>, kTriangle> {
 public:
  using MatrixType = M;

  LLT() = default;
  explicit LLT(Index size)
      : LLT<internal::tf::Unspecialized<M>, kTriangle>(size) {}
  template <class Input>
  explicit LLT(const EigenBase<Input>& a) {
    compute(a);
  }

  template <class Input>
  LLT& compute(
      const EigenBase<Input>& a) {  // NOLINT(readability-identifier-naming)
    M& packed = this->m_matrix;
    packed = a.derived();
    const M whole = packed.template selfadjointView<kTriangle>();
    this->m_l1_norm = 0;
    for (Index j = 0; j < whole.cols(); ++j)
      this->m_l1_norm = max(this->m_l1_norm, whole.col(j).cwiseAbs().sum());
    this->m_isInitialized = true;
    this->m_info =
        internal::LLT_Traits<M, kTriangle>::inplace_decomposition(packed)
            ? Success
            : NumericalIssue;
    return *this;
  }
};

#endif  // TAPEFLOW_EIGEN_CHOLESKY_H_
