// FindRoot's algorithm. Where f(x, p) = 0, the implicit function theorem gives
// J ẋ = -(∂f/∂p) ṗ, with J = ∂f/∂x.
//
// The Jacobian of lifted equations is block triangular with J on its diagonal.
// So steps that use J alone solve them exactly, one order with each step.
// One more step removes what a badly scaled J adds in rounding.

#ifndef TAPEFLOW_SOLVE_NEWTON_H_
#define TAPEFLOW_SOLVE_NEWTON_H_

#include <cstddef>
#include <utility>

#include "tapeflow/base/dense_lu.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/root_search.h"
#include "tapeflow/solve/simple_root.h"
#include "tapeflow/solve/solver_verbs.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

class Newton final : public Solver {
 public:
  static constexpr const char* kName = RootSearch::kName;
  static constexpr bool kSolveNeedsPull = true;

  Newton(const RootOptions& options, double epsilon)
      : limits_(kName, options, epsilon) {}

  Numbers Solve(const Problem& problem, const Numbers& start) const override {
    const size_t n = problem.block_size;
    Numbers x = RootSearch(problem.values, limits_,
                           Numbers(start.data(), start.data() + n))
                    .Run();
    if (problem.order == 0) return x;
    const flat::DenseLu jacobian = RegularJacobian(problem, x);
    x.resize(problem.size());
    Numbers f(x.size());
    for (int order = 0; order <= problem.order; ++order) {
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
    for (int order = 0; order <= problem.order + 1; ++order) {
      for (size_t i = 0; i < u.size(); ++i) residual[i] += dy[i];
      for (size_t i = 0; i < u.size(); i += problem.block_size)
        jacobian.SolveTransposed(&residual[i]);
      for (size_t i = 0; i < u.size(); ++i) u[i] -= residual[i];
      problem.lifted.Pull(0, y.data(), u.data(), residual.data(), dp.data());
    }
    return {Numbers(y.size()), std::move(dp)};
  }

 private:
  flat::DenseLu RegularJacobian(const Problem& problem,
                                const Numbers& y) const {
    const size_t n = problem.block_size;
    const Numbers root(y.data(), y.data() + n);
    flat::DenseLu jacobian(RootSearch::FiniteJacobian(problem.values, root), n,
                           limits_.tolerance.epsilon);
    SimpleRootCheck(problem.values, root, jacobian, limits_.tolerance).Run();
    return jacobian;
  }

  RootLimits limits_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_NEWTON_H_
