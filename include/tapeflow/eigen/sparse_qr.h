// SparseQR of active scalars. Eigen does not reflect a column that is zero
// beneath its diagonal, and so drops the derivatives of those zeros from R. A
// solve gets them back from the matrix itself.

#ifndef TAPEFLOW_EIGEN_SPARSE_QR_H_
#define TAPEFLOW_EIGEN_SPARSE_QR_H_

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <algorithm>
#include <type_traits>

#include "tapeflow/base/error.h"
#include "tapeflow/eigen/coefficients.h"

namespace tapeflow::internal::scalar {

// The same ordering, under a name that selects Eigen's own SparseQR.
template <class Ordering>
struct UnspecializedOrdering : Ordering {};

template <class Ordering>
inline constexpr bool kIsUnspecialized = false;
template <class Ordering>
inline constexpr bool kIsUnspecialized<UnspecializedOrdering<Ordering>> = true;

}  // namespace tapeflow::internal::scalar

namespace Eigen {

// NOLINTBEGIN(readability-identifier-naming)

// From <Eigen/SparseQR>, which not every user wants to compile.
template <class MatrixType, class Ordering>
class SparseQR;
template <class Factors, class Other>
struct SparseQR_QProduct;

// Q or Qᴴ times `other`. Eigen's skips a reflection whose effect is zero.
template <class Factors, class Other>
  requires internal::tf::ActiveCoefficient<typename Factors::Scalar>
struct SparseQR_QProduct<Factors, Other>
    : ReturnByValue<SparseQR_QProduct<Factors, Other>> {
  using Scalar = typename Factors::Scalar;

  SparseQR_QProduct(const Factors& qr, const Other& other, bool is_adjoint)
      : qr_(qr), other_(other), is_adjoint_(is_adjoint) {}

  Index rows() const { return qr_.rows(); }
  Index cols() const { return other_.cols(); }

  template <class Target>
  void evalTo(Target& target) const {
    using Entry = typename Factors::QRMatrixType::InnerIterator;
    Matrix<Scalar, Dynamic, Dynamic> y = other_;
    const Index count = std::min(qr_.rows(), qr_.cols());
    for (Index j = 0; j < y.cols(); ++j) {
      for (Index done = 0; done < count; ++done) {
        const Index k = is_adjoint_ ? done : count - 1 - done;
        Scalar along = 0;
        for (Entry v(qr_.m_Q, k); v; ++v)
          along += numext::conj(v.value()) * y.coeff(v.index(), j);
        const Scalar& tau = qr_.m_hcoeffs.coeff(k);
        along *= is_adjoint_ ? tau : numext::conj(tau);
        for (Entry v(qr_.m_Q, k); v; ++v)
          y.coeffRef(v.index(), j) -= along * v.value();
      }
    }
    if constexpr (std::is_same_v<typename Target::StorageKind, Sparse>) {
      target = y.sparseView();
    } else {
      target = y;
    }
  }

 private:
  const Factors& qr_;
  const Other& other_;
  bool is_adjoint_;
};

template <class MatrixType, class Ordering>
  requires(internal::tf::ActiveCoefficient<typename MatrixType::Scalar> &&
           !internal::tf::kIsUnspecialized<Ordering>)
class SparseQR<MatrixType, Ordering>
    : public SparseQR<MatrixType,
                      internal::tf::UnspecializedOrdering<Ordering>> {
  using EigenQr =
      SparseQR<MatrixType, internal::tf::UnspecializedOrdering<Ordering>>;

 public:
  using typename EigenQr::QRMatrixType;
  using typename EigenQr::RealScalar;
  using typename EigenQr::Scalar;

  using EigenQr::EigenQr;

  const QRMatrixType& matrixR() const {
    CheckFactors();
    return EigenQr::matrixR();
  }
  auto matrixQ() const {
    CheckFactors();
    return EigenQr::matrixQ();
  }

  template <class Rhs>
  Solve<SparseQR, Rhs> solve(const EigenBase<Rhs>& b) const {
    eigen_assert(this->m_isInitialized && this->rows() == b.rows());
    return {*this, b.derived()};
  }

  template <class Rhs, class Target>
  void _solve_impl(const SparseMatrixBase<Rhs>& b,
                   SparseMatrixBase<Target>& x) const {
    internal::solve_sparse_through_dense_panels(*this, b.derived(),
                                                x.derived());
  }

  template <class Rhs, class Target>
  void _solve_impl(const MatrixBase<Rhs>& b, MatrixBase<Target>& x) const {
    x.derived() = Solution(b);
  }

 private:
  using Columns = Matrix<Scalar, Dynamic, Dynamic>;
  using Entry = typename QRMatrixType::InnerIterator;

  // Where a derivative was dropped, Rᴴ R has only the values of Aᴴ A. Each step
  // of refinement on the normal equations then makes one more order right.
  Columns Solution(const Columns& b) const {
    Columns x(this->cols(), b.cols());
    EigenQr::_solve_impl(b, x);
    if (!DroppedDerivative()) return x;
    const Index rank = this->rank();
    // Transposing sorts the entries, which are in no order in Eigen's R.
    const QRMatrixType r_adjoint =
        this->m_R.topLeftCorner(rank, rank).adjoint();
    const QRMatrixType r = r_adjoint.adjoint();
    // Column k of R stands for column pivots[k] of the stored matrix, and for
    // the unknown unknowns[k].
    const QRMatrixType& a = this->m_pmat;
    const auto& pivots = this->m_pivotperm.indices();
    const auto& unknowns = this->colsPermutation().indices();
    for (int order = 0; order < internal::tf::DerivativeOrder<RealScalar>();
         ++order) {
      Columns residual = b;
      Columns step(rank, b.cols());
      for (Index j = 0; j < b.cols(); ++j) {
        for (Index k = 0; k < rank; ++k) {
          for (Entry entry(a, pivots[k]); entry; ++entry)
            residual(entry.index(), j) -= entry.value() * x(unknowns[k], j);
        }
        for (Index k = 0; k < rank; ++k) {
          for (Entry entry(a, pivots[k]); entry; ++entry) {
            step(k, j) +=
                numext::conj(entry.value()) * residual(entry.index(), j);
          }
        }
      }
      r_adjoint.template triangularView<Lower>().solveInPlace(step);
      r.template triangularView<Upper>().solveInPlace(step);
      for (Index j = 0; j < b.cols(); ++j) {
        for (Index k = 0; k < rank; ++k) x(unknowns[k], j) += step(k, j);
      }
    }
    return x;
  }

  // A column that was not reflected has the factor 0, and keeps its zeros in Q.
  // A complex one also lost the imaginary part of its diagonal entry.
  bool DroppedDerivative() const {
    for (Index k = 0; k < this->rank(); ++k) {
      if (this->m_hcoeffs.coeff(k) != Scalar(0)) continue;
      if (internal::tf::kIsComplex<Scalar>) return true;
      for (Entry entry(this->m_Q, k); entry; ++entry) {
        if (internal::tf::HasDerivative(entry.value())) return true;
      }
    }
    return false;
  }

  void CheckFactors() const {
    if (!DroppedDerivative()) return;
    throw tapeflow::Error(
        tapeflow::ErrorCode::kFailedPrecondition,
        "SparseQR: a column is zero beneath the diagonal only at this point, "
        "where Eigen's Q and R jump and have no derivative. Use solve(), or "
        "the dense HouseholderQR");
  }
};

// NOLINTEND(readability-identifier-naming)

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_SPARSE_QR_H_
