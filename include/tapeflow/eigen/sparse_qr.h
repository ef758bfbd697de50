// SparseQR of active scalars. A solve has the derivatives of least squares on
// the columns that Eigen kept, and its other unknowns are zero.

#ifndef TAPEFLOW_EIGEN_SPARSE_QR_H_
#define TAPEFLOW_EIGEN_SPARSE_QR_H_

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/sparse_direct.h"
#include "tapeflow/eigen/sparse_system.h"

namespace Eigen {

// From <Eigen/SparseQR>, which not every user wants to compile.
template <class MatrixType, class Ordering>
class SparseQR;
template <class Factors, class Other>
struct SparseQR_QProduct;  // NOLINT(readability-identifier-naming)

}  // namespace Eigen

namespace tapeflow::internal::scalar {

// NOLINTBEGIN(readability-identifier-naming)

template <class Solver>
class SparseQrFactors : public Solver {
  using X = typename Solver::Scalar;
  using Entry = typename Solver::QRMatrixType::InnerIterator;

 public:
  // The analysis costs little beside the factors, and is made again with them.
  template <class Other>
  void CopyAnalysis(const Other& /*other*/) {}
  void factorize(const typename Solver::MatrixType& a) { Solver::compute(a); }

  Eigen::ComputationInfo outcome() const { return this->m_info; }

  // Solves r + a x = f and aᴴ r = g, where `right` holds f and then g. With
  // a P = Q R, the first rows of Qᴴ r are h = R⁻ᴴ Pᵀ g and its others are those
  // of Qᴴ f. Then R Pᵀ x is the first rows of Qᴴ f, less h.
  ColumnOf<X> SolveAugmented(const ColumnOf<X>& right) const {
    const Eigen::Index m = this->rows();
    const Eigen::Index rank = this->rank();
    const auto& unknowns = this->colsPermutation().indices();
    const ColumnOf<X> f = ColumnWindow(right, 0, m);
    ColumnOf<X> turned = this->matrixQ().adjoint() * f;
    ColumnOf<X> y = ColumnWindow(turned, 0, rank);
    // The entries in a column of R are in no order.
    for (Eigen::Index k = 0; k < rank; ++k) {
      X h = right[m + unknowns[k]];
      for (Entry entry(this->m_R, k); entry; ++entry) {
        if (entry.index() < k)
          h -= Eigen::numext::conj(entry.value()) * turned[entry.index()];
      }
      turned[k] = h / Eigen::numext::conj(Pivot(k));
      y[k] -= turned[k];
    }
    const ColumnOf<X> residual = this->matrixQ() * turned;
    ColumnOf<X> solution = ColumnWindow(residual, 0, right.size());
    for (Eigen::Index k = rank; k-- > 0;) {
      const X known = solution[m + unknowns[k]] = y[k] / Pivot(k);
      for (Entry entry(this->m_R, k); entry; ++entry) {
        if (entry.index() < k) y[entry.index()] -= entry.value() * known;
      }
    }
    return solution;
  }

  // Eigen does not reflect a column that is zero beneath its diagonal, and so
  // drops the derivatives of those zeros. Such a column has the factor 0, and
  // keeps its zeros in Q. A complex one also lost the imaginary part of its
  // diagonal entry.
  const SparseQrFactors& Checked() const {
    for (Eigen::Index k = 0; k < this->rank(); ++k) {
      if (this->m_hcoeffs.coeff(k) != X(0)) continue;
      bool is_dropped = kIsComplex<X>;
      for (Entry entry(this->m_Q, k); entry; ++entry)
        is_dropped = is_dropped || HasDerivative(entry.value());
      if (!is_dropped) continue;
      throw Error(
          ErrorCode::kFailedPrecondition,
          "SparseQR: a column is zero beneath the diagonal only at this point, "
          "where Eigen's Q and R jump and have no derivative. Use solve(), or "
          "the dense HouseholderQR");
    }
    return *this;
  }

 private:
  X Pivot(Eigen::Index k) const {
    Entry entry(this->m_R, k);
    while (entry.index() != k) ++entry;
    return entry.value();
  }
};

template <class Matrix, class Ordering>
struct SparseQrMethod {
  using X = typename Matrix::Scalar;
  using OrderingType = Ordering;
  template <class M>
  using Factors =
      SparseQrFactors<Eigen::SparseQR<M, OrderingOfEigen<M, Ordering>>>;
  static constexpr const char* kName = "SparseQR";
  static constexpr bool kIsLeastSquares = true;

  static SparseQrMethod WithoutScalars() { return {}; }

  template <class F>
  void Configure(F& factors) const {
    if (threshold)
      factors.setPivotThreshold(SettingAs<typename F::RealScalar>(*threshold));
  }

  template <class F>
  static SystemEntries<X> Entries(const SparseLike<Matrix, X>& a,
                                  const F& factors) {
    std::vector<char> is_kept(static_cast<size_t>(a.cols()), 1);
    if (factors.outcome() == Eigen::Success) {
      for (Eigen::Index k = factors.rank(); k < a.cols(); ++k)
        is_kept[factors.colsPermutation().indices()[k]] = 0;
    }
    SystemEntries<X> entries(/*is_self_adjoint=*/true, a.nonZeros());
    ForEachStoredEntry(a, [&](Eigen::Index i, Eigen::Index j, const X& x) {
      if (is_kept[j] != 0) entries.Add(i, a.rows() + j, x);
    });
    return entries;
  }

  template <class F, class V>
  static ColumnOf<V> Solve(const F& factors, const ColumnOf<V>& right,
                           bool /*is_adjoint*/) {
    return factors.SolveAugmented(right);
  }

  std::optional<typename Matrix::RealScalar> threshold;
};

}  // namespace tapeflow::internal::scalar

namespace Eigen {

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
  requires internal::tf::SolvedAsStep<MatrixType, Ordering>
class SparseQR<MatrixType, Ordering>
    : public internal::tf::DirectSolver<
          SparseQR<MatrixType, Ordering>, MatrixType,
          internal::tf::SparseQrMethod<MatrixType, Ordering>> {
 public:
  using QRMatrixType = SparseMatrix<typename MatrixType::Scalar, ColMajor,
                                    typename MatrixType::StorageIndex>;

  SparseQR() = default;
  explicit SparseQR(const MatrixType& a) { this->compute(a); }

  void setPivotThreshold(const typename MatrixType::RealScalar& threshold) {
    this->settings_.threshold = threshold;
  }

  Index rank() const { return this->Analysis().rank(); }
  const auto& colsPermutation() const {
    return this->Analysis().colsPermutation();
  }
  std::string lastErrorMessage() const {
    return this->Analysis().lastErrorMessage();
  }

  const QRMatrixType& matrixR() const {
    return this->ActiveFactors().Checked().matrixR();
  }
  auto matrixQ() const { return this->ActiveFactors().Checked().matrixQ(); }
};

// NOLINTEND(readability-identifier-naming)

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_SPARSE_QR_H_
