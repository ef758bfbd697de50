// The systems that an iterative solver meets once the derivatives are taken
// off: the user's own, and those whose solutions are its derivatives.

#ifndef TAPEFLOW_EIGEN_ITERATIVE_VALUES_H_
#define TAPEFLOW_EIGEN_ITERATIVE_VALUES_H_

#include <Eigen/Core>
#include <Eigen/IterativeLinearSolvers>
#include <Eigen/SparseCore>
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>

#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/preconditioners.h"
#include "tapeflow/eigen/sparse_system.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow::internal::scalar {

// V is double or std::complex<double>.
template <class V>
using SparseValues = Eigen::SparseMatrix<V, Eigen::RowMajor>;

struct IterationLimits {
  bool operator==(const IterationLimits&) const = default;

  // A residual this small beside the right-hand side is a solution, even where
  // rounding keeps it above the tolerance.
  bool Accepts(double relative_residual) const {
    return ieee::IsFinite(relative_residual) &&
           relative_residual <= std::max(tolerance, 1e-7);
  }

  double tolerance = 0;
  Eigen::Index max_iterations = 0;
  Eigen::Index restart = 0;  // For the kinds of GMRES.
};

struct IterationReport {
  Eigen::ComputationInfo info = Eigen::Success;
  Eigen::Index iterations = 0;
  double error = 0;
};

// A matrix as Eigen's iterations use it. Its product is a plain loop over each
// row, which takes two thirds of the time of Eigen's. That pays for recording,
// since a gradient iterates twice.
template <class V>
struct RowProducts {
  Eigen::Index rows() const { return a->rows(); }
  Eigen::Index cols() const { return a->cols(); }
  RowProducts adjoint() const { return {a_adjoint, a}; }

  auto operator*(const ColumnOf<V>& x) const {
#ifdef EIGEN_HAS_OPENMP
    return *a * x;  // Eigen shares the rows among threads.
#else
    return ColumnOf<V>::NullaryExpr(
        rows(), [starts = a->outerIndexPtr(), columns = a->innerIndexPtr(),
                 values = a->valuePtr(), from = x.data()](Eigen::Index i) {
          V sum = 0;
          for (Eigen::Index k = starts[i], end = starts[i + 1]; k < end; ++k)
            sum += values[k] * from[columns[k]];
          return sum;
        });
#endif
  }

  const SparseValues<V>* a;
  const SparseValues<V>* a_adjoint = nullptr;  // For least squares.
};

// aᴴ a, which may have many more entries than `a`, and so is never formed.
template <class V>
struct NormalMatrix {
  Eigen::Index cols() const { return a.cols(); }
  // The result lasts until the next product.
  auto operator*(const ColumnOf<V>& x) const {
    image = a * x;
    return a.adjoint() * image;
  }

  RowProducts<V> a;
  mutable ColumnOf<V> image = {};
};

template <class V>
using CgOnValues =
    Eigen::ConjugateGradient<SparseValues<V>, Eigen::Lower | Eigen::Upper,
                             AnyPreconditioner<V>>;
template <class V>
using BicgstabOnValues = Eigen::BiCGSTAB<SparseValues<V>, AnyPreconditioner<V>>;
template <class V>
using LscgOnValues =
    Eigen::LeastSquaresConjugateGradient<SparseValues<V>, AnyPreconditioner<V>>;

// Improves `x` by Eigen's Solver, which takes SparseValues and
// AnyPreconditioner.
template <class Solver, class V>
IterationReport Iterate(const RowProducts<V>& a,
                        const AnyPreconditioner<V>& preconditioner,
                        const IterationLimits& limits, const ColumnOf<V>& b,
                        ColumnOf<V>& x) {
  Eigen::Index count = limits.max_iterations;
  double error = limits.tolerance;
  if constexpr (std::is_same_v<Solver, CgOnValues<V>>) {
    Eigen::internal::conjugate_gradient(a, b, x, preconditioner, count, error);
  } else if constexpr (std::is_same_v<Solver, LscgOnValues<V>>) {
    Eigen::internal::least_square_conjugate_gradient(a, b, x, preconditioner,
                                                     count, error);
  } else if constexpr (std::is_same_v<Solver, BicgstabOnValues<V>>) {
    if (!Eigen::internal::bicgstab(a, b, x, preconditioner, count, error))
      return {Eigen::NumericalIssue, count, error};
  } else {
    Solver solver(*a.a);
    solver.preconditioner() = preconditioner;
    solver.setTolerance(limits.tolerance);
    solver.setMaxIterations(limits.max_iterations);
    if constexpr (requires { solver.set_restart(1); })
      solver.set_restart(limits.restart);
    solver._solve_with_guess_impl(b, x);
    return {solver.info(), solver.iterations(), solver.error()};
  }
  const bool is_small = ieee::IsFinite(error) && error <= limits.tolerance;
  return {is_small ? Eigen::Success : Eigen::NoConvergence, count, error};
}

// The values of a solver's matrix, which all its solves share.
template <class V>
struct IterationMatrix {
  // The adjoint is formed when first needed, and kept only if it differs.
  RowProducts<V> WithAdjoint() {
    if (adjoint == nullptr) {
      SparseValues<V> other = a.adjoint();
      const auto same = [](const auto* x, const auto* y, Eigen::Index count) {
        return std::equal(x, x + count, y);
      };
      const bool is_same =
          a.rows() == a.cols() &&
          same(a.outerIndexPtr(), other.outerIndexPtr(), a.rows() + 1) &&
          same(a.innerIndexPtr(), other.innerIndexPtr(), a.nonZeros()) &&
          same(a.valuePtr(), other.valuePtr(), a.nonZeros());
      if (!is_same) other_adjoint.swap(other);
      adjoint = is_same ? &a : &other_adjoint;
    }
    return {&a, adjoint};
  }

  RowProducts<V> Products(bool is_least_squares) {
    return is_least_squares ? WithAdjoint() : RowProducts<V>{&a};
  }

  SparseValues<V> a;
  SparseValues<V> other_adjoint;
  const SparseValues<V>* adjoint = nullptr;
  bool is_known_regular = false;
};

// Solves m y = r to an accuracy that it checks, where m is `a`, or aᴴ a for
// least squares.
template <class V>
class DerivativeSolver {
 public:
  using Column = ColumnOf<V>;
  using Iteration = IterationReport (*)(const RowProducts<V>&,
                                        const AnyPreconditioner<V>&,
                                        const IterationLimits&, const Column&,
                                        Column&);

  // `iterate` is null for least squares.
  DerivativeSolver(std::shared_ptr<IterationMatrix<V>> matrix,
                   Iteration iterate, AnyPreconditioner<V> preconditioner,
                   IterationLimits limits)
      : matrix_(std::move(matrix)),
        iterate_(iterate),
        preconditioner_(std::move(preconditioner)),
        limits_(limits) {}

  // Whether `x` solves the user's system.
  bool IsSolution(const Column& x, const Column& b) const {
    const RowProducts<V> a = Products();
    const Column right = is_least_squares() ? Column(a.adjoint() * b) : b;
    return limits_.Accepts(Column(right - Times(a, x)).norm() / right.norm());
  }

  // What InverseBy takes. For least squares it solves the augmented system.
  Column operator()(const Column& right, bool is_adjoint) const {
    if (!is_least_squares())
      return is_adjoint ? Adjoint(right) : Tangent(right);
    const RowProducts<V> a = Products();
    const Column f = ColumnWindow(right, 0, a.rows());
    const Column r = a.adjoint() * f - ColumnWindow(right, a.rows(), a.cols());
    const Column x = is_adjoint ? Adjoint(r) : Tangent(r);
    return JoinedColumns<V>(f - a * x, x);
  }

 private:
  bool is_least_squares() const { return iterate_ == nullptr; }
  RowProducts<V> Products() const {
    return matrix_->Products(is_least_squares());
  }

  // m⁻¹ r. A singular m could give a tangent of any of its solutions, and is
  // known by a right-hand side at random, for which it has none.
  Column Tangent(const Column& r) const {
    if (!matrix_->is_known_regular) {
      Solve(Products(), preconditioner_, RandomDirection(r.size(), 0));
      matrix_->is_known_regular = true;
    }
    return Solve(Products(), preconditioner_, r);
  }

  // m⁻ᴴ r. For a singular m this has a solution only if the result is the same
  // for all the system's solutions.
  Column Adjoint(const Column& r) const {
    return Solve(
        is_least_squares() ? Products() : matrix_->WithAdjoint().adjoint(),
        {preconditioner_.apply, /*is_adjoint=*/true}, r);
  }

  Column Times(const RowProducts<V>& a, const Column& y) const {
    return is_least_squares() ? Column(NormalMatrix<V>{a} * y) : Column(a * y);
  }

  // A unit vector that has nothing to do with any matrix.
  static Column RandomDirection(Eigen::Index size, uint64_t seed) {
    Column v(size);
    uint32_t bits = 0;
    for (V& entry : v) {
      bits = FibonacciHash(bits + ++seed);
      entry = std::ldexp(static_cast<double>(bits), -32) - 0.25;
    }
    return v / v.norm();
  }

  // The user's limits were chosen for one right-hand side, so these are wider.
  IterationLimits WiderLimits() const {
    return {
        std::clamp(limits_.tolerance, 1e-13, 1e-10),
        std::max(limits_.max_iterations,
                 std::min<Eigen::Index>(10 * matrix_->a.cols() + 100, 10000)),
        limits_.restart};
  }

  void Improve(const RowProducts<V>& a,
               const AnyPreconditioner<V>& preconditioner, const Column& r,
               Column& y) const {
    IterationLimits limits = WiderLimits();
    if (is_least_squares()) {
      Eigen::internal::conjugate_gradient(NormalMatrix<V>{a}, r, y,
                                          preconditioner, limits.max_iterations,
                                          limits.tolerance);
    } else {
      iterate_(a, preconditioner, limits, r, y);
    }
  }

  // A method's own estimate of its residual can be far off, so each round
  // starts from the true one. It is scaled to length 1, since some methods have
  // absolute thresholds. After a breakdown the next round starts elsewhere.
  Column Solve(const RowProducts<V>& a,
               const AnyPreconditioner<V>& preconditioner,
               const Column& right) const {
    constexpr int kMaxRounds = 8;
    constexpr int kMaxFailures = 2;
    constexpr double kEnough = 1e-9;
    const Eigen::Index n = right.size();
    double scale = 0;
    for (const V& entry : right) {
      if (!ieee::IsFinite(std::abs(entry)))
        return Column::Constant(
            n, std::numeric_limits<double>::quiet_NaN() * entry);
      scale = std::max(scale, std::abs(entry));
    }
    if (scale == 0) return right;
    const Column r = right / scale;
    Column y = Column::Zero(n);
    Column residual = r;
    int failures = 0;
    for (int round = 0; round < kMaxRounds && failures < kMaxFailures &&
                        residual.norm() > kEnough * r.norm();
         ++round) {
      const double length = residual.norm();
      Column step = Column::Zero(n);
      if (failures > 0) {
        step = RandomDirection(n, round);
        step = step / Times(a, step).norm();
      }
      Improve(a, preconditioner, residual / length, step);
      step = y + step * length;
      Column left = r - Times(a, step);
      if (ieee::IsFinite(left.norm()) && left.norm() < 0.9 * length) {
        y.swap(step);
        residual.swap(left);
      } else {
        ++failures;
      }
    }
    if (!limits_.Accepts(residual.norm() / r.norm())) {
      ThrowError(ErrorCode::kFailedPrecondition, "an iterative solver",
                 "the solve for a derivative did not converge, with a relative "
                 "residual of ",
                 residual.norm() / r.norm(),
                 ". Unless the matrix is singular or lacks full column rank, "
                 "raise setMaxIterations or use a direct solver");
    }
    return y * scale;
  }

  std::shared_ptr<IterationMatrix<V>> matrix_;
  Iteration iterate_;
  AnyPreconditioner<V> preconditioner_;
  IterationLimits limits_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_ITERATIVE_VALUES_H_
