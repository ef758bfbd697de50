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

#include "tapeflow/base/throw_error.h"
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
    Iterate(
        "the iteration", x,
        [&](Numbers& next) {
          problem.values.Evaluate(0, x.data(), next.data());
        },
        [&](const Numbers& change) {
          for (size_t i = 0; i < n; ++i) {
            if (std::fabs(change[i]) > limits_.tolerance.At(x[i])) return false;
          }
          return true;
        });
    if (problem.order == 0) return x;
    x.resize(problem.size());
    IterateDerivative(problem, x, [&](Numbers& next) {
      problem.lifted.Evaluate(0, x.data(), next.data());
      std::copy_n(x.begin(), n, next.begin());
    });
    return x;
  }

  SolverGradient Pull(const Problem& problem, const Numbers& y,
                      const Numbers& dy) const override {
    Numbers u(y.size());
    IterateDerivative(problem, u, [&](Numbers& next) {
      problem.lifted.Pull(0, y.data(), u.data(), next.data(), nullptr);
      for (size_t i = 0; i < next.size(); ++i) next[i] += dy[i];
    });
    Numbers unused(y.size());
    Numbers dp(problem.num_wanted);
    problem.lifted.Pull(0, y.data(), u.data(), unused.data(), dp.data());
    return {Numbers(y.size()), std::move(dp)};
  }

 private:
  // Replaces x with what `advance` gives, until the change `is_small`.
  template <class Advance, class IsSmall>
  void Iterate(const char* what, Numbers& x, Advance advance,
               IsSmall is_small) const {
    Numbers other(x.size());
    for (int64_t iteration = 1;; ++iteration) {
      advance(other);
      x.swap(other);
      for (size_t i = 0; i < x.size(); ++i) other[i] -= x[i];
      const double change = flat::MaxNorm(other);
      if (!std::isfinite(change)) {
        ThrowError(ErrorCode::kFailedPrecondition, kName, what,
                   " did not converge: it is NaN or infinite after ", iteration,
                   " steps. If the function does not contract, use FindRoot");
      }
      if (is_small(other)) return;
      if (iteration == limits_.max_iterations) {
        ThrowError(ErrorCode::kResourceExhausted, kName, what,
                   " did not converge in ", iteration,
                   " steps; the last change was ", change,
                   ". Raise max_iterations, or if the function does not "
                   "contract, use FindRoot");
      }
    }
  }

  // A derivative may have any scale, so each block's change is compared with
  // its largest so far. If I - J is singular, the changes never shrink.
  template <class Advance>
  void IterateDerivative(const Problem& problem, Numbers& x,
                         Advance advance) const {
    const size_t n = problem.block_size;
    const double shrinkage = limits_.tolerance.relative > 0
                                 ? limits_.tolerance.relative
                                 : limits_.tolerance.absolute;
    Numbers largest(problem.num_blocks());
    Iterate("the derivative", x, advance, [&](const Numbers& changes) {
      bool is_small = true;
      for (size_t b = 0; b < largest.size(); ++b) {
        const double change = flat::MaxNorm(changes.data() + b * n, n);
        const double rounding =
            4 * limits_.epsilon * flat::MaxNorm(x.data() + b * n, n);
        largest[b] = std::max(largest[b], change);
        is_small = is_small && change <= shrinkage * largest[b] + rounding;
      }
      return is_small;
    });
  }

  RootLimits limits_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_FIXED_POINT_H_
