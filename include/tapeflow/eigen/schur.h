// Eigen's Schur and QZ classes on active scalars. They have the values that
// Eigen gives on doubles. The general eigensolvers and the matrix functions
// start from these, and so get their derivatives too.

#ifndef TAPEFLOW_EIGEN_SCHUR_H_
#define TAPEFLOW_EIGEN_SCHUR_H_

#include <Eigen/Core>
#include <Eigen/Eigenvalues>
#include <cmath>
#include <complex>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/givens.h"
#include "tapeflow/eigen/matrix_base.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/refinement.h"
#include "tapeflow/eigen/singularity.h"
#include "tapeflow/eigen/triangular_forms.h"
#include "tapeflow/eigen/unspecialized.h"

namespace tapeflow::internal::scalar {

// What an iteration on `a` left when it failed, which has no derivatives.
template <class S>
Dense<S> Unconverged(const Dense<S>& a,
                     const Dense<PlainCoefficient<S>>& values) {
  Dense<S> result = Constants<S>(values);
  AddToColumns(result, 0, result.cols(), SingularityInAll(a));
  return result;
}

// NOLINTBEGIN(readability-identifier-naming, bugprone-crtp-constructor-*)

// Schur is RealSchur or ComplexSchur, and S is the scalar of its results.
template <template <class> class Schur, class M, class S>
class ActiveSchur {
  using Number = PlainCoefficient<S>;
  using Result =
      Eigen::Matrix<S, M::RowsAtCompileTime, M::ColsAtCompileTime, M::Options,
                    M::MaxRowsAtCompileTime, M::MaxColsAtCompileTime>;

 public:
  using MatrixType = M;
  using Scalar = typename M::Scalar;
  using RealScalar = typename Eigen::NumTraits<Scalar>::Real;
  using ComplexScalar = std::complex<RealScalar>;
  using ComplexMatrixType = typename Rebound<Result, ComplexScalar>::Type;

  ActiveSchur() = default;
  explicit ActiveSchur(Eigen::Index /*size*/) {}
  template <class Input>
  explicit ActiveSchur(const Eigen::EigenBase<Input>& a,
                       bool /*compute_u*/ = true) {
    Factor(M(a.derived()).template cast<S>());
  }

  // The derivatives need U, whatever the options.
  template <class Input>
  Schur<M>& compute(const Eigen::EigenBase<Input>& a,
                    bool /*compute_u*/ = true) {
    Factor(M(a.derived()).template cast<S>());
    return static_cast<Schur<M>&>(*this);
  }
  template <class Hessenberg, class Orthogonal>
  Schur<M>& computeFromHessenberg(const Hessenberg& h, const Orthogonal& q,
                                  bool compute_u = true) {
    Factor(Dense<typename Hessenberg::Scalar>(h).template cast<S>());
    if (compute_u) {
      u_ = Product<S, S>(
          Dense<typename Orthogonal::Scalar>(q).template cast<S>(), u_);
    }
    return static_cast<Schur<M>&>(*this);
  }

  const Result& matrixT() const { return t_; }
  const Result& matrixU() const { return u_; }
  Eigen::ComputationInfo info() const { return plain_.info(); }
  Schur<M>& setMaxIterations(Eigen::Index count) {
    plain_.setMaxIterations(count);
    return static_cast<Schur<M>&>(*this);
  }
  Eigen::Index getMaxIterations() { return plain_.getMaxIterations(); }

 private:
  void Factor(const Dense<S>& a) {
    plain_.compute(PlainValues(a));
    if (info() != Eigen::Success) {
      t_ = Unconverged(a, plain_.matrixT());
      u_ = Unconverged(a, plain_.matrixU());
      return;
    }
    const Dense<Number> identity = Dense<Number>::Identity(a.rows(), a.rows());
    const Dense<S> u = HasFreeBasis() && IterationIsSmooth(a)
                           ? FollowIteration(a)
                           : Constants<S>(plain_.matrixU());
    TriangularForm<S> form({a, Constants<S>(identity)},
                           {plain_.matrixT(), identity}, u, u);
    t_ = form.forms()[0];
    u_ = form.z();
  }

  // The equations leave open the phase of a complex column, and the basis of a
  // real 2 x 2 block. Those are whatever the iteration arrives at.
  bool HasFreeBasis() const {
    const Dense<Number>& t = plain_.matrixT();
    for (Eigen::Index k = 0; k + 1 < t.rows(); ++k) {
      if (kIsComplex<S> || t.coeff(k + 1, k) != 0.0) return true;
    }
    return false;
  }

  // Whether a small change in the entries that vary leaves U close. Where it
  // jumps there is no choice of basis to follow, and any smooth one serves.
  bool IterationIsSmooth(const Dense<S>& a) const {
    constexpr double kChange = 1e-8;
    constexpr double kJump = 1e-4;
    Dense<Number> moved = PlainValues(a);
    const double step = kChange * ToDouble(ScaleOf(moved));
    for (Eigen::Index i = 0; i < a.size(); ++i) {
      if (HasDerivative(a.data()[i]))
        moved.data()[i] += step * std::cos(static_cast<double>(i * i));
    }
    const Schur<Dense<Number>> nearby(moved);
    for (Eigen::Index i = 0; i < a.size(); ++i) {
      if (std::abs(nearby.matrixU().data()[i] - plain_.matrixU().data()[i]) >
          kJump)
        return false;
    }
    return true;
  }

  // U, with the derivatives that Eigen's iteration gives it.
  Dense<S> FollowIteration(const Dense<S>& a) const {
    const Dense<S> u = Schur<Unspecialized<Dense<S>>>(a).matrixU();
    const Dense<S> values = Constants<S>(plain_.matrixU());
    const Dense<S> to_values =
        Product(Adjoint(Constants<S>(PlainValues(u))), values);
    return Added(Product(Each(u, Variation<S>), to_values), values);
  }

  Schur<Dense<Number>> plain_;
  Result t_;
  Result u_;
};

// NOLINTEND(readability-identifier-naming, bugprone-crtp-constructor-*)

}  // namespace tapeflow::internal::scalar

namespace Eigen {

template <internal::tf::ActiveMatrix M>
class RealSchur<M>
    : public internal::tf::ActiveSchur<RealSchur, M, typename M::Scalar> {
 public:
  using RealSchur::ActiveSchur::ActiveSchur;
};

template <internal::tf::ActiveCoefficientMatrix M>
class ComplexSchur<M>
    : public internal::tf::ActiveSchur<ComplexSchur, M,
                                       std::complex<typename M::RealScalar>> {
 public:
  using ComplexSchur::ActiveSchur::ActiveSchur;
};

template <internal::tf::ActiveMatrix M>
class RealQZ<M> {
 public:
  using MatrixType = M;
  using Scalar = typename M::Scalar;

  RealQZ() = default;
  explicit RealQZ(Index /*size*/) {}
  RealQZ(const M& a, const M& b, bool /*compute_qz*/ = true) { compute(a, b); }

  // The derivatives need Q and Z, whatever the options.
  RealQZ& compute(const M& a, const M& b, bool /*compute_qz*/ = true) {
    const internal::tf::Pencil<Scalar> pencil = {a, b};
    plain_.compute(internal::tf::Doubles(pencil[0]),
                   internal::tf::Doubles(pencil[1]));
    if (info() != Success) {
      const auto both = internal::tf::Stacked(pencil[0], pencil[1]);
      s_ = internal::tf::Unconverged(both, plain_.matrixS());
      t_ = internal::tf::Unconverged(both, plain_.matrixT());
      q_ = internal::tf::Unconverged(both, plain_.matrixQ());
      z_ = internal::tf::Unconverged(both, plain_.matrixZ());
      return *this;
    }
    internal::tf::TriangularForm<Scalar> form(
        pencil, {plain_.matrixS(), plain_.matrixT()},
        internal::tf::Constants<Scalar>(plain_.matrixQ()),
        internal::tf::Constants<Scalar>(
            internal::tf::Transposed(plain_.matrixZ())));
    internal::tf::DiagonalizePairs(form);
    s_ = form.forms()[0];
    t_ = form.forms()[1];
    q_ = form.q();
    z_ = internal::tf::Transposed(form.z());
    return *this;
  }

  const M& matrixS() const { return s_; }
  const M& matrixT() const { return t_; }
  const M& matrixQ() const { return q_; }
  const M& matrixZ() const { return z_; }
  ComputationInfo info() const { return plain_.info(); }
  Index iterations() const { return plain_.iterations(); }
  RealQZ& setMaxIterations(Index count) {
    plain_.setMaxIterations(count);
    return *this;
  }

 private:
  RealQZ<internal::tf::Dense<internal::tf::LazyDouble<Scalar>>> plain_;
  M s_;
  M t_;
  M q_;
  M z_;
};

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_SCHUR_H_
