// Eigen's SVD classes on active scalars. They have the values that Eigen gives
// on doubles, up to the phases of complex vectors.

#ifndef TAPEFLOW_EIGEN_SVD_H_
#define TAPEFLOW_EIGEN_SVD_H_

#include <Eigen/Core>
#include <Eigen/SVD>
#include <type_traits>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/refinement.h"
#include "tapeflow/eigen/singular_values.h"
#include "tapeflow/eigen/unspecialized.h"

namespace tapeflow::internal::scalar {

inline constexpr int kVectorOptions = Eigen::ComputeFullU |
                                      Eigen::ComputeThinU |
                                      Eigen::ComputeFullV | Eigen::ComputeThinV;

template <class M>
inline constexpr bool kIsFixedSquare =
    int{M::RowsAtCompileTime} != Eigen::Dynamic &&
    int{M::RowsAtCompileTime} == int{M::ColsAtCompileTime};

// What holds the values of an M. A fixed square spares the compiler the QR
// classes.
template <class M>
using SvdValues = std::conditional_t<
    kIsFixedSquare<M>,
    Eigen::Matrix<PlainCoefficient<typename M::Scalar>, M::RowsAtCompileTime,
                  M::RowsAtCompileTime>,
    Dense<PlainCoefficient<typename M::Scalar>>>;

// NOLINTBEGIN(readability-identifier-naming, bugprone-crtp-constructor-*)
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)

// Derived is the class for the matrix type M, and Plain the same on doubles.
// kOptions is its second template argument.
template <class Derived, class M, class Plain, int kOptions>
class ActiveSvd : public Eigen::SVDBase<Derived> {
  using S = typename M::Scalar;
  using Number = PlainCoefficient<S>;

 public:
  ActiveSvd() = default;
  ActiveSvd(Eigen::Index rows, Eigen::Index cols,
            unsigned options = kOptions & kVectorOptions) {
    this->allocate(rows, cols, options);
  }
  template <class Input>
  explicit ActiveSvd(const Eigen::EigenBase<Input>& a,
                     unsigned options = kOptions & kVectorOptions) {
    Factor(a.derived(), options);
  }

  template <class Input>
  Derived& compute(const Eigen::EigenBase<Input>& a, unsigned options) {
    Factor(a.derived(), options);
    return this->derived();
  }
  template <class Input>
  Derived& compute(const Eigen::EigenBase<Input>& a) {
    return compute(a, this->m_computationOptions);
  }
  void setSwitchSize(int size) { plain_.setSwitchSize(size); }

  template <class Rhs>
  auto solve(const Eigen::MatrixBase<Rhs>& b) const {
    return Solve<M::ColsAtCompileTime>(b, false);
  }

  // What transpose() and adjoint() give.
  struct TransposedSolver {
    template <class Rhs>
    auto solve(const Eigen::MatrixBase<Rhs>& b) const {
      auto x = svd.template Solve<M::RowsAtCompileTime>(
          is_adjoint ? b.eval() : b.conjugate().eval(), true);
      if (!is_adjoint) x = x.conjugate();
      return x;
    }

    const ActiveSvd& svd;
    bool is_adjoint;
  };
  TransposedSolver transpose() const { return {*this, false}; }
  TransposedSolver adjoint() const { return {*this, true}; }

 private:
  bool is_wide() const { return this->rows() < this->cols(); }

  void Factor(const Dense<S>& a, unsigned options) {
    this->allocate(a.rows(), a.cols(), options);
    this->m_isInitialized = true;
    tall_ = is_wide() ? Adjoint(a) : a;
    FactorValues(PlainValues(a));
    this->m_info = plain_.info();
    this->m_nonzeroSingularValues = 0;
    TallSvd<S> svd;
    if (this->m_info == Eigen::Success) {
      this->m_nonzeroSingularValues = plain_.nonzeroSingularValues();
      svd = DifferentiateSvd<!kIsFixedSquare<M>>(
          tall_, Values(), this->computeU() && this->computeV());
    } else {
      const Eigen::Index m = tall_.rows();
      const Eigen::Index n = tall_.cols();
      const S nan = NanMatrix<S>(a, 1, 1).value();
      svd = {Filled(nan, m, m), Filled(Eigen::numext::real(nan), 1, n),
             Filled(nan, n, n)};
    }
    this->m_singularValues = Transposed(svd.values);
    if (this->computeU()) {
      this->m_matrixU = Columns(is_wide() ? svd.v : svd.u, 0,
                                this->m_computeFullU ? a.rows() : tall_.cols());
    }
    if (this->computeV()) {
      this->m_matrixV = Columns(is_wide() ? svd.u : svd.v, 0,
                                this->m_computeFullV ? a.cols() : tall_.cols());
    }
  }

  // The derivatives need the vectors of both sides, whatever the options.
  void FactorValues(const SvdValues<M>& values) {
    constexpr bool kNeedsFull =
        kIsFixedSquare<M> || (kOptions & ~kVectorOptions) ==
                                 Eigen::FullPivHouseholderQRPreconditioner;
    const unsigned u = kNeedsFull || this->m_computeFullU ? Eigen::ComputeFullU
                                                          : Eigen::ComputeThinU;
    const unsigned v = kNeedsFull || this->m_computeFullV ? Eigen::ComputeFullV
                                                          : Eigen::ComputeThinV;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    plain_.compute(values, u | v);
#pragma GCC diagnostic pop
  }

  TallSvd<Number> Values() const {
    if (this->m_info != Eigen::Success) return {};
    const Dense<Number> u = plain_.matrixU();
    const Dense<Number> v = plain_.matrixV();
    return {is_wide() ? v : u,
            CopyOf(plain_.singularValues().data(), 1, tall_.cols()),
            is_wide() ? u : v};
  }

  template <int kRows, class Rhs>
  auto Solve(const Eigen::MatrixBase<Rhs>& b, bool is_adjoint) const {
    using X = Wider<S, typename Rhs::Scalar>;
    eigen_assert(b.rows() == (is_adjoint ? this->cols() : this->rows()));
    const Eigen::Index rank =
        this->m_info == Eigen::Success ? this->rank() : tall_.cols();
    return Eigen::Matrix<X, kRows, Rhs::ColsAtCompileTime>(
        SolveTruncated<X>(tall_.template cast<X>(), Values(), rank,
                          is_adjoint != is_wide(), b.template cast<X>()));
  }

  Dense<S> tall_;  // The matrix, or its adjoint if that is taller.
  Plain plain_;
};

// NOLINTEND(bugprone-derived-method-shadowing-base-method)
// NOLINTEND(readability-identifier-naming, bugprone-crtp-constructor-*)

// Eigen's two classes for an M, given their second template argument.
template <template <class, int> class Svd, class M, int kOptions>
using ActiveSvdFor =
    ActiveSvd<Svd<M, kOptions>, M,
              Svd<SvdValues<M>, kOptions & ~kVectorOptions>, kOptions>;

}  // namespace tapeflow::internal::scalar

namespace Eigen {

template <internal::tf::ActiveCoefficientMatrix M, int kOptions>
class JacobiSVD<M, kOptions>
    : public internal::tf::ActiveSvdFor<JacobiSVD, M, kOptions> {
 public:
  using JacobiSVD::ActiveSvd::ActiveSvd;
};

#if EIGEN_VERSION_AT_LEAST(3, 4, 90)
template <internal::tf::ActiveCoefficientMatrix M, int kOptions>
class BDCSVD<M, kOptions>
    : public internal::tf::ActiveSvdFor<BDCSVD, M, kOptions> {
 public:
  using BDCSVD::ActiveSvd::ActiveSvd;
};
#else
template <internal::tf::ActiveCoefficientMatrix M>
class BDCSVD<M>
    : public internal::tf::ActiveSvd<BDCSVD<M>, M,
                                     BDCSVD<internal::tf::SvdValues<M>>, 0> {
 public:
  using BDCSVD::ActiveSvd::ActiveSvd;
};
#endif

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_SVD_H_
