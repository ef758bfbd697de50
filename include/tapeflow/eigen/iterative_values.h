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
#include <functional>
#include <limits>
#include <memory>

#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow::internal::scalar {

// V is double or std::complex<double>.
template <class V>
using SparseValues = Eigen::SparseMatrix<V, Eigen::RowMajor>;

// A preconditioner that is ready, of any type.
template <class V>
struct AnyPreconditioner {
  template <class Matrix>
  void compute(const Matrix& /*a*/) {}
  Eigen::ComputationInfo info() const { return Eigen::Success; }
  ColumnOf<V> solve(const ColumnOf<V>& r) const { return apply ? apply(r) : r; }

  std::function<ColumnOf<V>(const ColumnOf<V>&)> apply;
};

// The preconditioner for the derivatives of a solve that has a P. They may be
// wanted after the solver has ended, so a user's own type cannot serve.
template <class P, class V>
struct PreconditionerOnValues {
  using Type = Eigen::IdentityPreconditioner;
};
template <class X, class V>
struct PreconditionerOnValues<Eigen::DiagonalPreconditioner<X>, V> {
  using Type = Eigen::DiagonalPreconditioner<V>;
};
template <class X, class V>
struct PreconditionerOnValues<Eigen::LeastSquareDiagonalPreconditioner<X>, V> {
  using Type = Eigen::LeastSquareDiagonalPreconditioner<V>;
};
template <class X, class Index, class V>
struct PreconditionerOnValues<Eigen::IncompleteLUT<X, Index>, V> {
  using Type = Eigen::IncompleteLUT<V>;
};
template <class X, int kTriangle, class Ordering, class V>
struct PreconditionerOnValues<Eigen::IncompleteCholesky<X, kTriangle, Ordering>,
                              V> {
  using Type = Eigen::IncompleteCholesky<V>;
};

template <class P, class V>
AnyPreconditioner<V> MakePreconditioner(const SparseValues<V>& a) {
  const auto preconditioner = std::make_shared<P>();
  preconditioner->compute(a);
  if (preconditioner->info() != Eigen::Success) return {};
  return {[preconditioner](const ColumnOf<V>& r) -> ColumnOf<V> {
    return preconditioner->solve(r);
  }};
}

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

// Improves `x` by Eigen's Solver, which takes SparseValues and
// AnyPreconditioner.
template <class Solver, class V>
IterationReport Iterate(const SparseValues<V>& a,
                        const AnyPreconditioner<V>& preconditioner,
                        const IterationLimits& limits, const ColumnOf<V>& b,
                        ColumnOf<V>& x) {
  Solver solver(a);
  solver.preconditioner() = preconditioner;
  solver.setTolerance(limits.tolerance);
  solver.setMaxIterations(limits.max_iterations);
  if constexpr (requires { solver.set_restart(1); })
    solver.set_restart(limits.restart);
  solver._solve_with_guess_impl(b, x);
  return {solver.info(), solver.iterations(), solver.error()};
}

// aᴴ a, which may have many more entries than `a`, and so is never formed.
template <class V>
struct NormalMatrix {
  Eigen::Index cols() const { return a.cols(); }
  ColumnOf<V> operator*(const ColumnOf<V>& x) const {
    const ColumnOf<V> image = a * x;
    return a.adjoint() * image;
  }

  const SparseValues<V>& a;
};

// Solves m y = r to an accuracy that it checks, where m is `a`, or aᴴ a for
// least squares.
template <class V>
class DerivativeSystem {
 public:
  using Column = ColumnOf<V>;
  struct Method {
    // Null for least squares.
    IterationReport (*iterate)(const SparseValues<V>&,
                               const AnyPreconditioner<V>&,
                               const IterationLimits&, const Column&, Column&);
    AnyPreconditioner<V> (*precondition)(const SparseValues<V>&);
  };

  // Takes the entries out of `a`, since Eigen 3.4 cannot move a sparse matrix.
  DerivativeSystem(SparseValues<V>& a, Method method, IterationLimits limits)
      : method_(method), limits_(limits) {
    a_.swap(a);
  }

  const SparseValues<V>& a() const { return a_; }
  bool is_least_squares() const { return method_.iterate == nullptr; }

  bool Is(const SparseValues<V>& a, const IterationLimits& limits) const {
    const auto same = [](const auto* x, const auto* y, Eigen::Index count) {
      return std::equal(x, x + count, y);
    };
    return limits == limits_ && a.rows() == a_.rows() &&
           a.cols() == a_.cols() &&
           same(a.outerIndexPtr(), a_.outerIndexPtr(), a.rows() + 1) &&
           same(a.innerIndexPtr(), a_.innerIndexPtr(), a.nonZeros()) &&
           same(a.valuePtr(), a_.valuePtr(), a.nonZeros());
  }

  // Whether `x` solves the user's system.
  bool IsSolution(const Column& x, const Column& b) const {
    const Column right = is_least_squares() ? Column(a_.adjoint() * b) : b;
    return limits_.Accepts(Column(right - Times(a_, x)).norm() / right.norm());
  }

  // m⁻¹ r. A singular m could give a tangent of any of its solutions, and is
  // known by a right-hand side at random, for which it has none.
  Column Tangent(const Column& r) {
    if (!is_prepared_) {
      preconditioner_ = method_.precondition(a_);
      Solve(a_, preconditioner_, RandomDirection(r.size(), 0));
      is_prepared_ = true;
    }
    return Solve(a_, preconditioner_, r);
  }

  // m⁻ᴴ r. For a singular m this has a solution only if the result is the same
  // for all the system's solutions.
  Column Adjoint(const Column& r) {
    if (adjoint_.rows() == 0) {
      SparseValues<V> m =
          is_least_squares() ? a_ : SparseValues<V>(a_.adjoint());
      adjoint_preconditioner_ = method_.precondition(m);
      adjoint_.swap(m);
    }
    return Solve(adjoint_, adjoint_preconditioner_, r);
  }

 private:
  Column Times(const SparseValues<V>& a, const Column& y) const {
    return is_least_squares() ? NormalMatrix<V>{a} * y : Column(a * y);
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
    return {std::clamp(limits_.tolerance, 1e-14, 1e-11),
            std::max(limits_.max_iterations,
                     std::min<Eigen::Index>(10 * a_.cols() + 100, 10000)),
            limits_.restart};
  }

  void Improve(const SparseValues<V>& a,
               const AnyPreconditioner<V>& preconditioner, const Column& r,
               Column& y) const {
    IterationLimits limits = WiderLimits();
    if (is_least_squares()) {
      Eigen::internal::conjugate_gradient(NormalMatrix<V>{a}, r, y,
                                          preconditioner, limits.max_iterations,
                                          limits.tolerance);
    } else {
      method_.iterate(a, preconditioner, limits, r, y);
    }
  }

  // A method's own estimate of its residual can be far off, so each round
  // starts from the true one. It is scaled to length 1, since some methods have
  // absolute thresholds. After a breakdown the next round starts elsewhere.
  Column Solve(const SparseValues<V>& a,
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

  SparseValues<V> a_;
  Method method_;
  IterationLimits limits_;
  bool is_prepared_ = false;
  AnyPreconditioner<V> preconditioner_;
  SparseValues<V> adjoint_;
  AnyPreconditioner<V> adjoint_preconditioner_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_ITERATIVE_VALUES_H_
