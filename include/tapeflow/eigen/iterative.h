// Eigen's iterative solvers on active scalars. An iteration stops when its
// values have converged, and its derivatives may by then be anything. So the
// base class of them all is replaced by one that iterates on the values, and
// differentiates the system that was solved.

#ifndef TAPEFLOW_EIGEN_ITERATIVE_H_
#define TAPEFLOW_EIGEN_ITERATIVE_H_

#include <Eigen/Core>
#include <Eigen/IterativeLinearSolvers>
#include <Eigen/SparseCore>
#include <limits>
#include <memory>
#include <type_traits>
#include <vector>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/iterative_rules.h"
#include "tapeflow/eigen/iterative_values.h"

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
    return derived();
  }
  template <class Matrix>
  Derived& compute(const EigenBase<Matrix>& a) {
    wrapper_.grab(a.derived());
    m_preconditioner.compute(Constants());
    NoteReady();
    return derived();
  }

  Index rows() const { return matrix().rows(); }
  Index cols() const { return matrix().cols(); }
  Preconditioner& preconditioner() { return m_preconditioner; }
  const Preconditioner& preconditioner() const { return m_preconditioner; }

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
    Store(Solution(Columns(b), Columns(cols(), b.cols())), x);
  }
  template <class Rhs, class Target>
  void _solve_with_guess_impl(const Rhs& b, Target& x) const {
    Store(Solution(Columns(b), Columns(x)), x);
  }

 protected:
  using MatrixWrapper = internal::generic_matrix_wrapper<MatrixType>;
  using ActualMatrixType = typename MatrixWrapper::ActualMatrixType;
  using SparseSolverBase<Derived>::m_isInitialized;

  const ActualMatrixType& matrix() const { return wrapper_.matrix(); }

  Preconditioner m_preconditioner;
  RealScalar m_tolerance = std::numeric_limits<double>::epsilon();
  mutable RealScalar m_error = 0;
  mutable Index m_iterations = 0;
  mutable ComputationInfo m_info = Success;

 private:
  using Columns = Matrix<Scalar, Dynamic, Dynamic>;
  using Column = Matrix<Scalar, Dynamic, 1>;
  using V = internal::tf::PlainCoefficient<Scalar>;
  using Values = Matrix<V, Dynamic, 1>;
  using System = internal::tf::DerivativeSystem<V>;
  using OnValues = internal::tf::SolverOnValues<Derived, V>;
  static constexpr bool kIsMatrixFree = MatrixWrapper::MatrixFree;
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
  const MatrixType& Constants() {
    if constexpr (kIsMatrixFree) {
      return matrix();
    } else {
      return constants_ = matrix().unaryExpr([](const Scalar& x) -> Scalar {
        return internal::tf::PlainValue(x);
      });
    }
  }

  template <class Target>
  static void Store(const Columns& solution, Target& x) {
    if constexpr (std::is_same_v<typename Target::StorageKind, Sparse>) {
      x = solution.sparseView();
    } else {
      x = solution;
    }
  }

  std::vector<Triplet<Scalar>> Entries() const {
    if constexpr (kIsMatrixFree) {
      return internal::tf::EntriesOfOperator(matrix());
    } else {
      return internal::tf::EntriesRead<OnValues::kTriangle>(matrix());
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

  // The solver refers to its matrix, which may change between solves. While it
  // does not, their steps of the tape share one system.
  void UpdateSystem(const std::vector<Triplet<Scalar>>& entries) const {
    auto a = internal::tf::ValuesOfEntries(entries, rows(), cols());
    if (system_ != nullptr && system_->Is(a, Limits())) return;
    using P =
        typename internal::tf::PreconditionerOnValues<Preconditioner, V>::Type;
    typename System::Method method = {nullptr,
                                      internal::tf::MakePreconditioner<P, V>};
    if constexpr (!internal::tf::kIsLeastSquares<Derived>)
      method.iterate = internal::tf::Iterate<typename OnValues::Type, V>;
    system_ = std::make_shared<System>(a, method, Limits());
  }

  // `x` holds the guesses.
  Columns Solution(const Columns& b, Columns x) const {
    const std::vector<Triplet<Scalar>> entries = Entries();
    UpdateSystem(entries);
    const internal::tf::AnyPreconditioner<V> preconditioner = {
        [this](const Values& r) {
          const Column constants = internal::tf::ValuesAs<Scalar>(r);
          return internal::tf::ValuesAs<V>(
              Column(m_preconditioner.solve(constants)));
        }};
    m_info = Success;
    for (Index j = 0; j < b.cols(); ++j) {
      const Column right = b.col(j);
      const Values right_values = internal::tf::ValuesAs<V>(right);
      const Column guess = x.col(j);
      Values values = internal::tf::ValuesAs<V>(guess);
      const internal::tf::IterationReport report =
          internal::tf::Iterate<typename OnValues::Type>(
              system_->a(), preconditioner, Limits(), right_values, values);
      if (report.info != Success) m_info = report.info;
      m_iterations = report.iterations;
      m_error = report.error;
      const bool is_solved =
          report.info == Success || system_->IsSolution(values, right_values);
      Column solution = internal::tf::ValuesAs<Scalar>(values);
      if (is_solved && kFindsNearest && rows() < cols()) {
        if constexpr (kFindsNearest) {
          internal::tf::DifferentiateNearest(
              entries, right, guess, kScalesColumns, Limits(), solution);
        }
      } else {
        internal::tf::DifferentiateSolution(entries, right, system_, is_solved,
                                            solution);
      }
      x.col(j) = solution;
    }
    return x;
  }

  MatrixWrapper wrapper_;
  std::conditional_t<kIsMatrixFree, bool, MatrixType> constants_ = {};
  Index max_iterations_ = -1;
  mutable std::shared_ptr<System> system_;
};
// NOLINTEND(bugprone-crtp-constructor-accessibility)
// NOLINTEND(readability-identifier-naming)

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_ITERATIVE_H_
