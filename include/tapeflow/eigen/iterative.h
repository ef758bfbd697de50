// Eigen's iterative solvers on active scalars. An iteration stops when its
// values have converged, and its derivatives may by then be anything. So the
// base class of them all is replaced by one that iterates on the values, and
// differentiates the system that was solved.

#ifndef TAPEFLOW_EIGEN_ITERATIVE_H_
#define TAPEFLOW_EIGEN_ITERATIVE_H_

#include <Eigen/Core>
#include <Eigen/IterativeLinearSolvers>
#include <Eigen/SparseCore>
#include <cstddef>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/iterative_system.h"
#include "tapeflow/eigen/iterative_values.h"
#include "tapeflow/eigen/preconditioners.h"
#include "tapeflow/eigen/sparse_system.h"

namespace tapeflow::internal::scalar {

// The same method on values V, and the triangle that it reads if it is for
// self-adjoint matrices.
template <class Solver, class V>
struct SolverOnValues {
  static_assert(sizeof(V) == 0,
                "tapeflow: an iterative solver must have the template "
                "parameters of Eigen's BiCGSTAB or ConjugateGradient.");
};
template <template <class, class> class Solver, class M, class P, class V>
struct SolverOnValues<Solver<M, P>, V> {
  using Type = Solver<SparseValues<V>, AnyPreconditioner<V>>;
  static constexpr int kTriangle = 0;
};
template <template <class, int, class> class Solver, class M, int kRead,
          class P, class V>
struct SolverOnValues<Solver<M, kRead, P>, V> {
  using Type = Solver<SparseValues<V>, Eigen::Lower | Eigen::Upper,
                      AnyPreconditioner<V>>;
  static constexpr int kTriangle = kRead;
};

template <class Solver>
inline constexpr bool kIsLeastSquares = false;
template <class M, class P>
inline constexpr bool
    kIsLeastSquares<Eigen::LeastSquaresConjugateGradient<M, P>> = true;

}  // namespace tapeflow::internal::scalar

namespace Eigen {

// The public members are those of Eigen's class, and the protected ones those
// that the solvers name.
// NOLINTBEGIN(readability-identifier-naming)
// NOLINTBEGIN(bugprone-crtp-constructor-accessibility)
template <class Derived>
  requires internal::tf::ActiveCoefficient<
      typename internal::traits<Derived>::MatrixType::Scalar>
class IterativeSolverBase<Derived> : public SparseSolverBase<Derived> {
 public:
  using MatrixType = typename internal::traits<Derived>::MatrixType;
  using Preconditioner = typename internal::traits<Derived>::Preconditioner;
  using Scalar = typename MatrixType::Scalar;
  using RealScalar = typename MatrixType::RealScalar;
  using StorageIndex = typename MatrixType::StorageIndex;
  enum {
    ColsAtCompileTime = MatrixType::ColsAtCompileTime,
    MaxColsAtCompileTime = MatrixType::MaxColsAtCompileTime
  };

  using SparseSolverBase<Derived>::derived;

  IterativeSolverBase() = default;
  template <class Matrix>
  explicit IterativeSolverBase(const EigenBase<Matrix>& a)
      : wrapper_(a.derived()) {
    m_preconditioner.compute(Constants());
    NoteReady();
    UpdateEarly();
  }

  template <class Matrix>
  Derived& analyzePattern(const EigenBase<Matrix>& a) {
    wrapper_.grab(a.derived());
    m_preconditioner.analyzePattern(Constants());
    NoteReady();
    return derived();
  }
  template <class Matrix>
  Derived& factorize(const EigenBase<Matrix>& a) {
    wrapper_.grab(a.derived());
    m_preconditioner.factorize(Constants());
    NoteReady();
    UpdateEarly();
    return derived();
  }
  template <class Matrix>
  Derived& compute(const EigenBase<Matrix>& a) {
    wrapper_.grab(a.derived());
    m_preconditioner.compute(Constants());
    NoteReady();
    UpdateEarly();
    return derived();
  }

  Index rows() const { return matrix().rows(); }
  Index cols() const { return matrix().cols(); }
  auto& preconditioner() { return m_preconditioner; }
  const auto& preconditioner() const { return m_preconditioner; }

  RealScalar tolerance() const { return m_tolerance; }
  Derived& setTolerance(const RealScalar& tolerance) {
    m_tolerance = tolerance;
    return derived();
  }
  Index maxIterations() const {
    return max_iterations_ < 0 ? 2 * cols() : max_iterations_;
  }
  Derived& setMaxIterations(Index count) {
    max_iterations_ = count;
    return derived();
  }

  Index iterations() const { return m_iterations; }
  RealScalar error() const { return m_error; }
  ComputationInfo info() const { return m_info; }

  // Where the solution is unique, the guess gets no derivative.
  template <class Rhs, class Guess>
  SolveWithGuess<Derived, Rhs, Guess> solveWithGuess(const MatrixBase<Rhs>& b,
                                                     const Guess& guess) const {
    eigen_assert(m_isInitialized && rows() == b.rows());
    return {derived(), b.derived(), guess};
  }

  template <class Rhs, class Target>
  void _solve_impl(const Rhs& b, Target& x) const {
    SolveFrom(b, x, [this](Index /*j*/) { return Column(cols()); });
  }
  template <class Rhs, class Target>
  void _solve_with_guess_impl(const Rhs& b, Target& x) const {
    const Matrix<Scalar, Dynamic, Dynamic> guesses = x;
    SolveFrom(b, x, [&](Index j) { return Column(guesses.col(j)); });
  }

 protected:
  using MatrixWrapper = internal::generic_matrix_wrapper<MatrixType>;
  using ActualMatrixType = typename MatrixWrapper::ActualMatrixType;
  using SparseSolverBase<Derived>::m_isInitialized;

  const ActualMatrixType& matrix() const { return wrapper_.matrix(); }

  internal::tf::HeldPreconditioner<Preconditioner, Scalar> m_preconditioner;
  RealScalar m_tolerance = std::numeric_limits<double>::epsilon();
  mutable RealScalar m_error = 0;
  mutable Index m_iterations = 0;
  mutable ComputationInfo m_info = Success;

 private:
  using Column = Matrix<Scalar, Dynamic, 1>;
  using V = internal::tf::PlainCoefficient<Scalar>;
  using Values = Matrix<V, Dynamic, 1>;
  using OnValues = internal::tf::SolverOnValues<Derived, V>;
  static constexpr bool kIsMatrixFree = MatrixWrapper::MatrixFree;
  static constexpr bool kIsUsers =
      std::is_same_v<decltype(m_preconditioner), Preconditioner>;
  static constexpr bool kScalesColumns =
      std::is_same_v<Preconditioner, LeastSquareDiagonalPreconditioner<Scalar>>;
  // Whether it is known which of the solutions of a wide system is found.
  static constexpr bool kFindsNearest =
      internal::tf::kIsLeastSquares<Derived> &&
      (kScalesColumns ||
       std::is_same_v<Preconditioner, IdentityPreconditioner>);

  void NoteReady() {
    m_isInitialized = true;
    m_info = m_preconditioner.info();
  }

  // The matrix for the preconditioner, which affects no derivative.
  const auto& Constants() {
    if constexpr (kIsMatrixFree || !kIsUsers) {
      return matrix();
    } else {
      return constants_ = matrix().unaryExpr([](const Scalar& x) -> Scalar {
        return internal::tf::PlainValue(x);
      });
    }
  }

  internal::tf::IterationLimits Limits() const {
    // Eigen's accessors for the restart are not const.
    auto& solver = const_cast<Derived&>(derived());
    Index restart = 0;
    if constexpr (requires { solver.get_restart(); }) {
      restart = solver.get_restart();
    } else if constexpr (requires { solver.restart(); }) {
      restart = solver.restart();
    }
    return {tapeflow::ToDouble(m_tolerance), maxIterations(), restart};
  }

  // Puts the matrix on the tape now, and not within the first solve, which a
  // Checkpoint or a Rewind may drop. An operator has no entries to compare.
  void UpdateEarly() {
    if constexpr (!kIsMatrixFree) Update();
  }

  // While the matrix does not change, its solves share one system.
  void Update() const {
    using internal::tf::SystemForm;
    constexpr int kTriangle = OnValues::kTriangle;
    internal::tf::Triplets<Scalar> entries;
    if constexpr (kIsMatrixFree) {
      entries = internal::tf::EntriesOfOperator(matrix());
    } else {
      if (system_ && system_->template Is<kTriangle>(matrix())) return;
      size_t count = 0;
      internal::tf::ForEachEntryRead<kTriangle>(
          matrix(), [&](int /*i*/, int /*j*/, const Scalar&) { ++count; });
      entries.reserve(count);
      internal::tf::ForEachEntryRead<kTriangle>(
          matrix(), [&](int i, int j, const Scalar& x) {
            entries.emplace_back(i, j, x);
          });
    }
    system_.reset();
    nearest_.reset();
    if constexpr (kFindsNearest) {
      if (rows() < cols())
        nearest_.emplace(entries, rows(), cols(), kScalesColumns);
    }
    system_.emplace(
        std::move(entries), rows(), cols(),
        internal::tf::kIsLeastSquares<Derived>     ? SystemForm::kLeastSquares
        : kTriangle == Lower || kTriangle == Upper ? SystemForm::kMirrored
                                                   : SystemForm::kSquare);
  }

  // The derivatives may be wanted after the solver has ended, so a user's own
  // preconditioner serves only the values.
  internal::tf::AnyPreconditioner<V> Preconditioning(bool for_values) const {
    if constexpr (!kIsUsers) {
      return m_preconditioner.Share();
    } else {
      if (!for_values) return {};
      return {[this](const Values& r, bool /*is_adjoint*/) {
        const Column constants = internal::tf::ValuesAs<Scalar>(r);
        return internal::tf::ValuesAs<V>(
            Column(m_preconditioner.solve(constants)));
      }};
    }
  }

  template <class Rhs, class Target, class Guess>
  void SolveFrom(const Rhs& b, Target& x, Guess guess) const {
    Update();
    m_info = Success;
    internal::tf::SolveEachColumn("an iterative solver", *this, b, x,
                                  [&](const Column& right, Index j) {
                                    return Solution(right, guess(j));
                                  });
  }

  Column Solution(const Column& b, const Column& guess) const {
    constexpr auto kIterate = internal::tf::Iterate<typename OnValues::Type, V>;
    const Values right = internal::tf::ValuesAs<V>(b);
    Values x = internal::tf::ValuesAs<V>(guess);
    const internal::tf::IterationReport report = kIterate(
        system_->values()->Products(internal::tf::kIsLeastSquares<Derived>),
        Preconditioning(/*for_values=*/true), Limits(), right, x);
    if (report.info != Success) m_info = report.info;
    m_iterations = report.iterations;
    m_error = report.error;
    const internal::tf::DerivativeSolver<V> solver(
        system_->values(),
        internal::tf::kIsLeastSquares<Derived> ? nullptr : kIterate,
        Preconditioning(/*for_values=*/false), Limits());
    if (report.info != Success && !solver.IsSolution(x, right))
      return system_->Solution(internal::tf::InverseOfUnsolved, b, x);
    if constexpr (kFindsNearest) {
      if (nearest_) return (*nearest_)(b, guess, x, Limits());
    }
    return system_->Solution(internal::tf::InverseBy<V>(solver), b, x);
  }

  MatrixWrapper wrapper_;
  std::conditional_t<kIsMatrixFree || !kIsUsers, bool, MatrixType> constants_ =
      {};
  Index max_iterations_ = -1;
  mutable std::optional<internal::tf::IterativeSystem<Scalar>> system_;
  mutable std::optional<internal::tf::NearestSolution<Scalar>> nearest_;
};
// NOLINTEND(bugprone-crtp-constructor-accessibility)
// NOLINTEND(readability-identifier-naming)

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_ITERATIVE_H_
