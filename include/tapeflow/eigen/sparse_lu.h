// SparseLU of active scalars.

#ifndef TAPEFLOW_EIGEN_SPARSE_LU_H_
#define TAPEFLOW_EIGEN_SPARSE_LU_H_

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <string>
#include <type_traits>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/sparse_direct.h"
#include "tapeflow/eigen/sparse_system.h"

namespace Eigen {

// From <Eigen/SparseLU>, which not every user wants to compile.
template <class MatrixType, class Ordering>
class SparseLU;

}  // namespace Eigen

namespace tapeflow::internal::scalar {

// NOLINTBEGIN(readability-identifier-naming)

template <class Solver>
class SparseLuFactors : public Solver {
 public:
  // The ordering and the elimination tree of the columns.
  template <class Other>
  void CopyAnalysis(const SparseLuFactors<Other>& other) {
    this->m_perm_c = other.m_perm_c;
    this->m_etree = other.m_etree;
    this->m_analysisIsOk = true;
  }

  // Eigen leaves info() unset when it runs out of memory.
  Eigen::ComputationInfo outcome() const {
    return this->m_factorizationIsOk ? Eigen::Success : Eigen::NumericalIssue;
  }

 private:
  template <class>
  friend class SparseLuFactors;
};

template <class Matrix, class Ordering>
struct SparseLuMethod {
  using X = typename Matrix::Scalar;
  using OrderingType = Ordering;
  template <class M>
  using Factors =
      SparseLuFactors<Eigen::SparseLU<M, OrderingOfEigen<M, Ordering>>>;
  static constexpr const char* kName = "SparseLU";
  static constexpr bool kIsLeastSquares = false;

  SparseLuMethod WithoutScalars() const { return {.symmetric = symmetric}; }

  template <class F>
  void Configure(F& factors) const {
    factors.isSymmetric(symmetric);
    factors.setPivotThreshold(SettingAs<typename F::RealScalar>(threshold));
  }

  template <class F>
  static SystemEntries<X> Entries(const SparseLike<Matrix, X>& a,
                                  const F& /*factors*/) {
    SystemEntries<X> entries(/*is_self_adjoint=*/false, a.nonZeros());
    ForEachStoredEntry(a, [&](Eigen::Index i, Eigen::Index j, const X& x) {
      entries.Add(i, j, x);
    });
    return entries;
  }

  template <class F, class Y>
  static ColumnOf<Y> Solve(const F& factors, const ColumnOf<Y>& b,
                           bool is_adjoint) {
    if (!is_adjoint) return factors.solve(b);
    ColumnOf<Y> x(b.size());
    // Eigen's view only reads the factors, though it is not const.
    const_cast<F&>(factors).adjoint()._solve_impl(b, x);
    return x;
  }

  bool symmetric = false;
  typename Matrix::RealScalar threshold = 1;
};

// What transpose() and adjoint() give.
template <class Lu, bool kConjugates>
class TransposedSparseLu
    : public Eigen::SparseSolverBase<TransposedSparseLu<Lu, kConjugates>> {
 public:
  using Scalar = typename Lu::Scalar;
  using StorageIndex = typename Lu::StorageIndex;
  using MatrixType = typename Lu::MatrixType;
  enum {
    ColsAtCompileTime = Lu::ColsAtCompileTime,
    MaxColsAtCompileTime = Lu::MaxColsAtCompileTime
  };

  explicit TransposedSparseLu(const Lu& lu) : lu_(lu) {
    this->m_isInitialized = true;
  }
  // NOLINTNEXTLINE(bugprone-copy-constructor-init)
  TransposedSparseLu(const TransposedSparseLu& other)
      : TransposedSparseLu(other.lu_) {}

  Eigen::Index rows() const { return lu_.cols(); }
  Eigen::Index cols() const { return lu_.rows(); }

  template <class Rhs, class Target>
  void _solve_impl(const Rhs& b, Target& x) const {
    if constexpr (kConjugates || !kIsComplex<Scalar>) {
      lu_._solve_impl(b, x, /*is_adjoint=*/true);
    } else {
      lu_._solve_impl(b.conjugate(), x, /*is_adjoint=*/true);
      x = x.conjugate().eval();
    }
  }

 private:
  const Lu& lu_;
};

}  // namespace tapeflow::internal::scalar

namespace Eigen {

template <class MatrixType, class Ordering>
  requires internal::tf::SolvedAsStep<MatrixType, Ordering>
class SparseLU<MatrixType, Ordering>
    : public internal::tf::DirectSolver<
          SparseLU<MatrixType, Ordering>, MatrixType,
          internal::tf::SparseLuMethod<MatrixType, Ordering>> {
  using X = typename MatrixType::Scalar;

 public:
  SparseLU() = default;
  explicit SparseLU(const MatrixType& a) { this->compute(a); }

  void isSymmetric(bool symmetric) { this->settings_.symmetric = symmetric; }
  void setPivotThreshold(const typename MatrixType::RealScalar& threshold) {
    this->settings_.threshold = threshold;
  }

  auto transpose() const {
    return internal::tf::TransposedSparseLu<SparseLU, false>(*this);
  }
  auto adjoint() const {
    return internal::tf::TransposedSparseLu<SparseLU, true>(*this);
  }

  std::string lastErrorMessage() const {
    return this->Ask([](const auto& lu) { return lu.lastErrorMessage(); });
  }
  Index nnzL() const {
    return this->Ask([](const auto& lu) { return lu.nnzL(); });
  }
  Index nnzU() const {
    return this->Ask([](const auto& lu) { return lu.nnzU(); });
  }
  const auto& colsPermutation() const {
    return this->Analysis().colsPermutation();
  }

  // Rounding may choose other pivots on doubles, so the order of the rows comes
  // from the same factors as L and U.
  const auto& rowsPermutation() const {
    return this->ActiveFactors().rowsPermutation();
  }
  auto matrixL() const { return this->ActiveFactors().matrixL(); }
  auto matrixU() const { return this->ActiveFactors().matrixU(); }

  X determinant() const { return this->ActiveFactors().determinant(); }
  X absDeterminant() const { return this->ActiveFactors().absDeterminant(); }
  X logAbsDeterminant() const {
    return this->ActiveFactors().logAbsDeterminant();
  }
  X signDeterminant() const { return this->ActiveFactors().signDeterminant(); }
};

// NOLINTEND(readability-identifier-naming)

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_SPARSE_LU_H_
