// FindRoot's algorithm. Where f(x, p) = 0, the implicit function theorem gives
// J ẋ = -(∂f/∂p) ṗ, with J = ∂f/∂x.
//
// The Jacobian of lifted equations is block triangular with J on its diagonal.
// So steps that use J alone solve them exactly, one order with each step.

#ifndef TAPEFLOW_SOLVE_NEWTON_H_
#define TAPEFLOW_SOLVE_NEWTON_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "tapeflow/base/dense_lu.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/solver_verbs.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

class Newton final : public Solver {
 public:
  static constexpr const char* kName = "FindRoot";
  static constexpr bool kSolveNeedsPull = true;

  Newton(const RootOptions& options, double epsilon)
      : limits_(kName, options, epsilon) {}

  Numbers Solve(const Problem& problem, const Numbers& start) const override {
    const size_t n = problem.block_size;
    Numbers x = Search(problem.values, Numbers(start.data(), start.data() + n));
    if (problem.order == 0) return x;
    const flat::DenseLu jacobian = RegularJacobian(problem, x);
    x.resize(problem.size());
    Numbers f(x.size());
    for (int order = 0; order < problem.order; ++order) {
      problem.lifted.Evaluate(0, x.data(), f.data());
      for (size_t i = n; i < x.size(); i += n) jacobian.Solve(&f[i]);
      for (size_t i = n; i < x.size(); ++i) x[i] -= f[i];
    }
    return x;
  }

  // dp = uᵀ ∂f/∂p, where Jᵀu + dy = 0.
  SolverGradient Pull(const Problem& problem, const Numbers& y,
                      const Numbers& dy) const override {
    const flat::DenseLu jacobian = RegularJacobian(problem, y);
    Numbers u(y.size());
    Numbers residual(y.size());
    Numbers dp(problem.num_wanted);
    for (int order = 0; order <= problem.order; ++order) {
      for (size_t i = 0; i < u.size(); ++i) residual[i] += dy[i];
      for (size_t i = 0; i < u.size(); i += problem.block_size)
        jacobian.SolveTransposed(&residual[i]);
      for (size_t i = 0; i < u.size(); ++i) u[i] -= residual[i];
      problem.lifted.Pull(0, y.data(), u.data(), residual.data(), dp.data());
    }
    return {Numbers(y.size()), std::move(dp)};
  }

 private:
  Numbers Search(Equations& equations, Numbers x) const {
    const size_t n = x.size();
    Numbers f(n);
    equations.Evaluate(0, x.data(), f.data());
    if (!std::isfinite(flat::MaxNorm(f))) {
      ThrowError(ErrorCode::kInvalidArgument, kName,
                 "the function is NaN or infinite at the guess");
    }
    for (int64_t iteration = 0; flat::MaxNorm(f) != 0; ++iteration) {
      if (iteration == limits_.max_iterations) {
        ThrowError(ErrorCode::kResourceExhausted, kName, "did not converge in ",
                   iteration, " iterations; the largest residual is ",
                   flat::MaxNorm(f),
                   ". Try another guess, or raise max_iterations");
      }
      const flat::DenseLu jacobian = Factor(equations, x.data(), n);
      if (jacobian.is_singular()) {
        ThrowError(ErrorCode::kFailedPrecondition, kName,
                   "the Jacobian is singular after ", iteration,
                   " iterations, where the largest residual is ",
                   flat::MaxNorm(f), ". Try another guess");
      }
      const Numbers step = jacobian.Solved(f);
      if (Length(step, x) <= 1) {
        for (size_t i = 0; i < n; ++i) x[i] -= step[i];
        break;
      }
      Descend(equations, jacobian, step, x, f);
    }
    return x;
  }

  // Halves the step until the next one, by the same Jacobian, is shorter.
  // Unlike the size of f, that does not depend on the units of the equations.
  void Descend(Equations& equations, const flat::DenseLu& jacobian,
               const Numbers& step, Numbers& x, Numbers& f) const {
    const double residual = flat::MaxNorm(f);
    const double length = flat::MaxNorm(step);
    Numbers trial(x.size());
    for (double part = 1;
         std::isfinite(length) && part * Length(step, x) > 0.25; part /= 2) {
      for (size_t i = 0; i < x.size(); ++i) trial[i] = x[i] - part * step[i];
      equations.Evaluate(0, trial.data(), f.data());
      if (flat::MaxNorm(jacobian.Solved(f)) < (1 - part / 4) * length) {
        x = std::move(trial);
        return;
      }
    }
    ThrowError(
        ErrorCode::kFailedPrecondition, kName,
        "did not converge: no step lowers the largest residual of ", residual,
        ". There may be no root near the guess, or the tolerances may be "
        "finer than rounding allows");
  }

  // In units of the tolerance.
  double Length(Numbers step, const Numbers& x) const {
    for (size_t i = 0; i < x.size(); ++i) step[i] /= limits_.tolerance.At(x[i]);
    return flat::MaxNorm(step);
  }

  flat::DenseLu Factor(Equations& equations, const double* x, size_t n) const {
    Numbers jacobian = equations.Jacobian(x, n);
    if (!std::isfinite(flat::MaxNorm(jacobian))) {
      ThrowError(ErrorCode::kFailedPrecondition, kName,
                 "the Jacobian is NaN or infinite at a point of the search");
    }
    return {std::move(jacobian), n, limits_.epsilon};
  }

  flat::DenseLu RegularJacobian(const Problem& problem,
                                const Numbers& root) const {
    flat::DenseLu jacobian =
        Factor(problem.values, root.data(), problem.block_size);
    if (jacobian.is_singular() || !(Drift(problem, root, jacobian) < 0.25)) {
      ThrowError(ErrorCode::kFailedPrecondition, kName,
                 "the Jacobian is singular at the root, which therefore has no "
                 "derivative");
    }
    return jacobian;
  }

  // The search stops short of a multiple root, where J is small but not zero.
  // It shows in how much J changes within the root's uncertainty: this is the
  // spectral radius of J⁻¹ J(nearby) - I, by the power method.
  double Drift(const Problem& problem, const Numbers& root,
               const flat::DenseLu& jacobian) const {
    const size_t n = problem.block_size;
    Numbers nearby(n);
    problem.values.Evaluate(0, root.data(), nearby.data());
    jacobian.Solve(nearby.data());
    Numbers v(n);
    for (size_t i = 0; i < n; ++i) {
      const double step = nearby[i];
      // Rounding moves a double root by √ε.
      nearby[i] = root[i] + step +
                  std::copysign(std::sqrt(limits_.epsilon) * root[i], step);
      v[i] = std::cos(static_cast<double>(i));
    }
    double growth = 0;
    Numbers image(n);
    for (int round = 0; round < 3; ++round) {
      Numbers u = v;
      jacobian.SolveTransposed(u.data());
      problem.values.Pull(0, nearby.data(), u.data(), image.data(), nullptr);
      for (size_t i = 0; i < n; ++i) v[i] = image[i] - v[i];
      growth = flat::MaxNorm(v);
      if (!(growth > 0)) break;
      for (double& element : v) element /= growth;
    }
    return growth;
  }

  RootLimits limits_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_NEWTON_H_
