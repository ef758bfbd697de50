// SimplicialLLT, SimplicialLDLT and SimplicialCholesky of active scalars.

#ifndef TAPEFLOW_EIGEN_SPARSE_CHOLESKY_H_
#define TAPEFLOW_EIGEN_SPARSE_CHOLESKY_H_

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <algorithm>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/sparse_direct.h"
#include "tapeflow/eigen/sparse_system.h"

namespace Eigen {

// From <Eigen/SparseCholesky>, which not every user wants to compile.
template <class MatrixType, int kTriangle, class Ordering>
class SimplicialLLT;
template <class MatrixType, int kTriangle, class Ordering>
class SimplicialLDLT;
template <class MatrixType, int kTriangle, class Ordering>
class SimplicialCholesky;

}  // namespace Eigen

namespace tapeflow::internal::scalar {

// NOLINTBEGIN(readability-identifier-naming)

template <class Solver>
class CholeskyFactors : public Solver {
 public:
  // The ordering, the elimination tree and the room for each column of L.
  template <class Other>
  void CopyAnalysis(const CholeskyFactors<Other>& other) {
    this->m_P = other.m_P;
    this->m_Pinv = other.m_Pinv;
    this->m_parent = other.m_parent;
    const Eigen::Index n = other.cols();
    this->m_matrix.resize(n, n);
    std::copy_n(other.m_matrix.outerIndexPtr(), n + 1,
                this->m_matrix.outerIndexPtr());
    this->m_matrix.resizeNonZeros(other.m_matrix.outerIndexPtr()[n]);
    if constexpr (requires { other.m_workSpace; }) {
      this->m_workSpace.resize(other.m_workSpace.size());
    } else {
      this->m_nonZerosPerCol.resize(n);  // Eigen 3.4's name for it.
    }
    this->m_analysisIsOk = true;
    this->Eigen::template SparseSolverBase<Solver>::m_isInitialized = true;
  }

  Eigen::ComputationInfo outcome() const { return this->m_info; }

  // For SimplicialCholesky, which can be either.
  void ChooseForm(bool is_ldlt) { this->m_LDLT = is_ldlt; }

 private:
  template <class>
  friend class CholeskyFactors;
};

template <template <class, int, class> class Solver, class Matrix,
          int kTriangle, class Ordering>
struct CholeskyMethod {
  using X = typename Matrix::Scalar;
  using A = typename Matrix::RealScalar;
  using OrderingType = Ordering;
  template <class M>
  using Factors =
      CholeskyFactors<Solver<M, kTriangle, OrderingOfEigen<M, Ordering>>>;
  static constexpr const char* kName = "a sparse Cholesky factorisation";
  static constexpr bool kIsLeastSquares = false;

  CholeskyMethod WithoutScalars() const { return {.is_ldlt = is_ldlt}; }

  template <class F>
  void Configure(F& factors) const {
    using To = typename F::RealScalar;
    factors.setShift(SettingAs<To>(offset), SettingAs<To>(scale));
    if constexpr (requires { factors.rawMatrix(); })
      factors.ChooseForm(is_ldlt);
  }

  template <class F>
  SystemEntries<X> Entries(const SparseLike<Matrix, X>& a,
                           const F& /*factors*/) const {
    SystemEntries<X> entries(/*is_self_adjoint=*/true,
                             (a.nonZeros() + a.rows()) / 2);
    ForEachStoredEntry(a, [&](Eigen::Index i, Eigen::Index j, const X& x) {
      if (!IsOutsideTriangle<kTriangle>(i, j))
        entries.Add(i, j, i == j ? X(x * scale) : x);
    });
    for (Eigen::Index i = 0; i < a.rows(); ++i) entries.Add(i, i, X(offset));
    return entries;
  }

  template <class F, class Y>
  static ColumnOf<Y> Solve(const F& factors, const ColumnOf<Y>& b,
                           bool /*is_adjoint*/) {
    return factors.solve(b);
  }

  // The diagonal that is factorised is offset + scale aᵢᵢ.
  A offset = 0;
  A scale = 1;
  bool is_ldlt = true;
};

// NOLINTBEGIN(bugprone-crtp-constructor-accessibility)
template <template <class, int, class> class Solver, class Matrix,
          int kTriangle, class Ordering>
class CholeskySolver
    : public DirectSolver<Solver<Matrix, kTriangle, Ordering>, Matrix,
                          CholeskyMethod<Solver, Matrix, kTriangle, Ordering>> {
  using X = typename Matrix::Scalar;
  using A = typename Matrix::RealScalar;

 public:
  using CholMatrixType =
      Eigen::SparseMatrix<X, Eigen::ColMajor, typename Matrix::StorageIndex>;
  using VectorType = ColumnOf<X>;
  enum { UpLo = kTriangle };

  auto& setShift(const A& offset, const A& scale = 1) {
    this->settings_.offset = offset;
    this->settings_.scale = scale;
    return this->derived();
  }

  const auto& permutationP() const { return this->Analysis().permutationP(); }
  const auto& permutationPinv() const {
    return this->Analysis().permutationPinv();
  }

  // Each of the solvers has those of these that it has on doubles.
  auto matrixL() const { return this->ActiveFactors().matrixL(); }
  auto matrixU() const { return this->ActiveFactors().matrixU(); }
  auto rawMatrix() const { return this->ActiveFactors().rawMatrix(); }
  VectorType vectorD() const { return this->ActiveFactors().vectorD(); }
  X determinant() const { return this->ActiveFactors().determinant(); }
};
// NOLINTEND(bugprone-crtp-constructor-accessibility)

}  // namespace tapeflow::internal::scalar

namespace Eigen {

template <class MatrixType, int kTriangle, class Ordering>
  requires internal::tf::SolvedAsStep<MatrixType, Ordering>
class SimplicialLLT<MatrixType, kTriangle, Ordering>
    : public internal::tf::CholeskySolver<Eigen::SimplicialLLT, MatrixType,
                                          kTriangle, Ordering> {
 public:
  using MatrixL = typename internal::traits<SimplicialLLT>::MatrixL;
  using MatrixU = typename internal::traits<SimplicialLLT>::MatrixU;

  SimplicialLLT() = default;
  explicit SimplicialLLT(const MatrixType& a) { this->compute(a); }
};

template <class MatrixType, int kTriangle, class Ordering>
  requires internal::tf::SolvedAsStep<MatrixType, Ordering>
class SimplicialLDLT<MatrixType, kTriangle, Ordering>
    : public internal::tf::CholeskySolver<Eigen::SimplicialLDLT, MatrixType,
                                          kTriangle, Ordering> {
 public:
  using MatrixL = typename internal::traits<SimplicialLDLT>::MatrixL;
  using MatrixU = typename internal::traits<SimplicialLDLT>::MatrixU;

  SimplicialLDLT() = default;
  explicit SimplicialLDLT(const MatrixType& a) { this->compute(a); }
};

template <class MatrixType, int kTriangle, class Ordering>
  requires internal::tf::SolvedAsStep<MatrixType, Ordering>
class SimplicialCholesky<MatrixType, kTriangle, Ordering>
    : public internal::tf::CholeskySolver<Eigen::SimplicialCholesky, MatrixType,
                                          kTriangle, Ordering> {
 public:
  SimplicialCholesky() = default;
  explicit SimplicialCholesky(const MatrixType& a) { this->compute(a); }

  // A Mode is Eigen's SimplicialCholeskyMode, which cannot be declared ahead.
  template <class Mode>
  SimplicialCholesky& setMode(Mode mode) {
    this->settings_.is_ldlt = mode == Mode::SimplicialCholeskyLDLT;
    return *this;
  }
};

// NOLINTEND(readability-identifier-naming)

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_SPARSE_CHOLESKY_H_
