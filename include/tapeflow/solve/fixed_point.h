// FixedPoint's algorithm. Where x = f(x, p), a tangent is the fixed point of
// ẋ = J ẋ + (∂f/∂p) ṗ, and a cotangent that of u = Jᵀu + dy, with J = ∂f/∂x.
// Both converge at the rate that x does.

#ifndef TAPEFLOW_SOLVE_FIXED_POINT_H_
#define TAPEFLOW_SOLVE_FIXED_POINT_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/convergence.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/solver_verbs.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

class FixedPointIteration final : public Solver {
 public:
  static constexpr const char* kName = "FixedPoint";
  static constexpr bool kSolveNeedsPull = false;

  FixedPointIteration(const RootOptions& options, double epsilon)
      : limits_(kName, options, epsilon) {}

  Numbers Solve(const Problem& problem, const Numbers& start) const override {
    const size_t n = problem.block_size;
    Numbers x(start.data(), start.data() + n);
    Iterate("the iteration", limits_.tolerance, x, [&](Numbers& next) {
      problem.values.Evaluate(0, x.data(), next.data());
    });
    if (problem.order == 0) return x;
    x.resize(problem.size());
    IterateDerivative(x, [&](Numbers& next) {
      problem.lifted.Evaluate(0, x.data(), next.data());
      std::copy_n(x.begin(), n, next.begin());
    });
    return x;
  }

  SolverGradient Pull(const Problem& problem, const Numbers& y,
                      const Numbers& dy) const override {
    Numbers u(y.size());
    IterateDerivative(u, [&](Numbers& next) {
      problem.lifted.Pull(0, y.data(), u.data(), next.data(), nullptr);
      for (size_t i = 0; i < next.size(); ++i) next[i] += dy[i];
    });
    Numbers unused(y.size());
    Numbers dp(problem.num_wanted);
    problem.lifted.Pull(0, y.data(), u.data(), unused.data(), dp.data());
    return {Numbers(y.size()), std::move(dp)};
  }

 private:
  // Replaces x with what `advance` gives, until it has settled.
  template <class Advance>
  void Iterate(const char* what, const Tolerance& tolerance, Numbers& x,
               Advance advance) const {
    const double change =
        Repeat(what, tolerance, x, advance, /*may_snap=*/true);
    if (change == 0) return;
    ThrowError(ErrorCode::kResourceExhausted, kName, what,
               " did not converge in ", limits_.max_iterations,
               " steps; the last change was ", change,
               ". Raise max_iterations, or if the function contracts slowly or "
               "not at all, use FindRoot");
  }

  // Gives 0 if x settles, or else a recent change.
  template <class Advance>
  double Repeat(const char* what, const Tolerance& tolerance, Numbers& x,
                Advance& advance, bool may_snap) const {
    ConvergenceTest convergence(tolerance, limits_.max_iterations, x);
    Numbers before(x.size());
    for (int64_t iteration = 1; iteration <= limits_.max_iterations;
         ++iteration) {
      advance(before);
      x.swap(before);
      if (!flat::AllFinite(x)) {
        ThrowError(ErrorCode::kFailedPrecondition, kName, what,
                   " did not converge: it is NaN or infinite after ", iteration,
                   " steps. If the function does not contract, use FindRoot");
      }
      if (x == before || convergence.IsDone(before, x)) return 0;
    }
    if (Numbers last = x; may_snap && convergence.SnapToZero(x)) {
      const double change =
          Repeat(what, tolerance, x, advance, /*may_snap=*/false);
      if (change != 0 || !ZeroRepels(tolerance, last, x, advance))
        return change;
      x = std::move(last);
      return Repeat(what, tolerance, x, advance, /*may_snap=*/false);
    }
    flat::AddMultiple(-1, x, before);
    return std::max(flat::MaxNorm(before), tolerance.least);
  }

  // Zero can be a fixed point that the iteration would never have reached from
  // `last`, as for a population that settles at a tiny size. So the zeros of
  // the fixed point x are seeded with far tinier values, to see if those grow.
  template <class Advance>
  bool ZeroRepels(const Tolerance& tolerance, const Numbers& last, Numbers& x,
                  Advance& advance) const {
    Numbers seeds(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      if (x[i] != 0 || last[i] == 0) continue;
      seeds[i] = std::copysign(
          std::max(std::fabs(last[i]) * std::sqrt(tolerance.least),
                   tolerance.least / tolerance.epsilon),
          last[i]);
    }
    const auto exceeds = [&](double part) {
      for (size_t i = 0; i < x.size(); ++i) {
        if (seeds[i] != 0 && std::fabs(x[i]) > part * std::fabs(seeds[i]))
          return true;
      }
      return false;
    };
    Numbers fixed = x;
    flat::AddMultiple(1, seeds, x);
    Numbers next(x.size());
    for (int64_t iteration = 0; iteration < limits_.max_iterations &&
                                flat::AllFinite(x) && exceeds(1e-3);
         ++iteration) {
      advance(next);
      x.swap(next);
    }
    const bool repels = !flat::AllFinite(x) || exceeds(1);
    x = std::move(fixed);
    return repels;
  }

  // A derivative may have any scale, so no absolute tolerance suits it. If
  // I - J is singular, its changes never shrink.
  template <class Advance>
  void IterateDerivative(Numbers& x, Advance advance) const {
    Tolerance tolerance = limits_.tolerance;
    if (tolerance.relative == 0) tolerance.relative = tolerance.absolute;
    tolerance.absolute = tolerance.least;
    tolerance.is_scale_free = true;
    Iterate("the derivative", tolerance, x, advance);
  }

  RootLimits limits_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_FIXED_POINT_H_
