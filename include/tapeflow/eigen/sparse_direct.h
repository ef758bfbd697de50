// What Eigen's sparse direct solvers have in common on active scalars. Eigen
// factorises the values, and each solve is one step that shares those factors.
//
// A program may also read the factors, or a determinant. Only then is the
// matrix factorised again, on the active scalars themselves.

#ifndef TAPEFLOW_EIGEN_SPARSE_DIRECT_H_
#define TAPEFLOW_EIGEN_SPARSE_DIRECT_H_

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/sparse_system.h"

namespace tapeflow::internal::scalar {

// The same ordering, under a name that selects Eigen's own solver.
template <class Ordering>
struct UnspecializedOrdering : Ordering {};

template <class Ordering>
inline constexpr bool kIsUnspecialized = false;
template <class Ordering>
inline constexpr bool kIsUnspecialized<UnspecializedOrdering<Ordering>> = true;

// The solvers that are tapeflow's.
template <class Matrix, class Ordering>
concept SolvedAsStep =
    ActiveCoefficient<typename Matrix::Scalar> && !kIsUnspecialized<Ordering>;

template <class Matrix, class Ordering>
using OrderingOfEigen =
    std::conditional_t<SolvedAsStep<Matrix, Ordering>,
                       UnspecializedOrdering<Ordering>, Ordering>;

// A setting for a solver of `To`s, which may be plain.
template <class To, class A>
To SettingAs(const A& setting) {
  if constexpr (Active<To>) {
    return setting;
  } else {
    return ToDouble(setting);
  }
}

// A Method holds a solver's settings, and has
//   kName, kIsLeastSquares
//   Factors<Matrix>            Eigen's solver, with CopyAnalysis(other)
//   Configure(factors)         applies the settings
//   Entries(a, factors)        the SystemEntries of what was factorised
//   Solve(factors, b, adjoint) on the values
// NOLINTBEGIN(readability-identifier-naming)
// NOLINTBEGIN(bugprone-crtp-constructor-accessibility)
template <class Derived, class Matrix, class Method>
class DirectSolver : public Eigen::SparseSolverBase<Derived> {
 public:
  using MatrixType = Matrix;
  using OrderingType = typename Method::OrderingType;
  using Scalar = typename Matrix::Scalar;
  using RealScalar = typename Matrix::RealScalar;
  using StorageIndex = typename Matrix::StorageIndex;
  using PermutationType =
      Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, StorageIndex>;
  enum {
    ColsAtCompileTime = Matrix::ColsAtCompileTime,
    MaxColsAtCompileTime = Matrix::MaxColsAtCompileTime
  };

  Derived& compute(const Matrix& a) {
    analyzePattern(a);
    factorize(a);
    return this->derived();
  }

  void analyzePattern(const Matrix& a) {
    if (!Method::kIsLeastSquares && a.rows() != a.cols()) {
      ThrowError(ErrorCode::kInvalidArgument, Method::kName,
                 "needs a square matrix, got ", a.rows(), " x ", a.cols());
    }
    Forget();
    rows_ = a.rows();
    cols_ = a.cols();
    values_ = std::make_shared<OnValues>();
    // The settings that an analysis reads are no scalars.
    settings_.WithoutScalars().Configure(*values_);
    values_->analyzePattern(
        MapStoredEntries<ValueMatrix>(a, [](const Scalar& x) {
          return Symbolic<RealScalar> ? V(1) : PlainValue(x);
        }));
    this->m_isInitialized = true;
  }

  void factorize(const Matrix& a) {
    if (values_ == nullptr || a.rows() != rows_ || a.cols() != cols_) {
      ThrowError(ErrorCode::kFailedPrecondition, Method::kName,
                 "call analyzePattern on a matrix of this size first");
    }
    Forget();
    matrix_ = a;
    matrix_.makeCompressed();
    factored_ = settings_;
    if (IsCompiled()) return;
    // Steps of a tape may still need the old factors.
    if (values_.use_count() > 1) {
      auto fresh = std::make_shared<OnValues>();
      fresh->CopyAnalysis(*values_);
      values_ = std::move(fresh);
    }
    settings_.Configure(*values_);
    values_->factorize(ValuesOfEntries(matrix_));
    system_.emplace(settings_.Entries(matrix_, *values_));
  }

  Eigen::Index rows() const { return rows_; }
  Eigen::Index cols() const { return cols_; }

  Eigen::ComputationInfo info() const {
    if (!factored_ && values_ != nullptr) return Eigen::Success;
    return Ask([](const auto& factors) { return factors.outcome(); });
  }

  template <class Rhs, class Target>
  void _solve_impl(const Rhs& b, Target& x, bool is_adjoint = false) const {
    CheckFactorized();
    SolveEachColumn(Method::kName, *this, b, x,
                    [&](const Column& column, Eigen::Index /*j*/) {
                      return Solution(column, is_adjoint);
                    });
  }

 protected:
  using V = PlainCoefficient<Scalar>;
  using ValueMatrix = SparseLike<Matrix, V>;
  using OnValues = typename Method::template Factors<ValueMatrix>;
  using OnScalars =
      typename Method::template Factors<SparseLike<Matrix, Scalar>>;

  const OnValues& Analysis() const {
    if (values_ == nullptr) CheckFactorized();
    return *values_;
  }

  // For a question about the factors whose answer has no derivative.
  template <class Question>
  auto Ask(Question question) const {
    CheckFactorized();
    if constexpr (kMayBeCompiled) {
      if (IsCompiled()) return question(ActiveFactors());
    }
    return question(*values_);
  }

  // They are recorded when first needed, and again if a tape drops them.
  OnScalars& ActiveFactors() const {
    CheckFactorized();
    const std::scoped_lock lock(mutex_);
    if (active_place_ && active_place_->IsKept()) return *active_;
    // The same object serves again, since views of its factors may be alive.
    if (active_ == nullptr) active_ = std::make_shared<OnScalars>();
    active_->CopyAnalysis(*values_);
    factored_->Configure(*active_);
    active_->factorize(matrix_);
    active_place_ = system_ ? system_->Place() : TapePlace<RealScalar>();
    return *active_;
  }

  Method settings_;

 private:
  using Column = ColumnOf<Scalar>;

  // Trace compiles a small factorisation, operation by operation. For any other
  // its values are read, and so the function runs on the tape.
  static constexpr bool kMayBeCompiled =
      Symbolic<RealScalar> && !Method::kIsLeastSquares;
  static constexpr Eigen::Index kMostCompiledEntries = 5000;

  bool IsCompiled() const {
    return kMayBeCompiled && matrix_.nonZeros() <= kMostCompiledEntries;
  }

  void Forget() {
    factored_.reset();
    system_.reset();
    active_place_.reset();
  }

  void CheckFactorized() const {
    if (factored_) return;
    ThrowError(ErrorCode::kFailedPrecondition, Method::kName,
               "call compute or factorize first");
  }

  // Factors that failed solve nothing.
  template <class Factors, class X>
  static ColumnOf<X> SolveOrNan(const Factors& factors, ColumnOf<X> b,
                                bool is_adjoint) {
    if (factors.outcome() == Eigen::Success)
      return Method::Solve(factors, b, is_adjoint);
    for (Eigen::Index i = 0; i < b.size(); ++i) b.coeffRef(i) *= ieee::Nan();
    return b;
  }

  Column Solution(const Column& b, bool is_adjoint) const {
    if constexpr (kMayBeCompiled) {
      if (IsCompiled()) {
        Column x = SolveOrNan(ActiveFactors(), b, is_adjoint);
        if (ActiveFactors().outcome() == Eigen::Success) return x;
        // The derivatives by the matrix are to be NaN too.
        const Scalar nan = matrix_.sum() * ieee::Nan();
        for (Eigen::Index i = 0; i < x.size(); ++i) x.coeffRef(i) *= nan;
        return x;
      }
    }
    const auto solve = [factors = values_](ColumnOf<V> r, bool adjoint) {
      return SolveOrNan(*factors, std::move(r), adjoint);
    };
    const auto solution = [&](const Column& right) {
      return system_->Solution(InverseBy<V>(solve), right,
                               solve(ValuesAs<V>(right), is_adjoint),
                               is_adjoint);
    };
    if (!Method::kIsLeastSquares) return solution(b);
    return ColumnWindow(solution(ColumnWindow(b, 0, rows_ + cols_)), rows_,
                        cols_);
  }

  Eigen::Index rows_ = 0;
  Eigen::Index cols_ = 0;
  std::shared_ptr<OnValues> values_;
  // The matrix and the settings, as they were when it was factorised.
  SparseLike<Matrix, Scalar> matrix_;
  std::optional<Method> factored_;
  std::optional<LinearSystem<Scalar>> system_;

  mutable std::mutex mutex_;
  mutable std::shared_ptr<OnScalars> active_;
  mutable std::optional<TapePlace<RealScalar>> active_place_;
};
// NOLINTEND(bugprone-crtp-constructor-accessibility)
// NOLINTEND(readability-identifier-naming)

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_SPARSE_DIRECT_H_
