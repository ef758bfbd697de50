// FindRoot's algorithm. Where f(x, p) = 0, the implicit function theorem gives
// J ẋ = -(∂f/∂p) ṗ, with J = ∂f/∂x.
//
// The Jacobian of lifted equations is block triangular with J on its diagonal.
// So steps that use J alone solve them exactly, one order with each step.
// One more step removes what a badly scaled J adds in rounding.

#ifndef TAPEFLOW_SOLVE_NEWTON_H_
#define TAPEFLOW_SOLVE_NEWTON_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "tapeflow/base/dense_lu.h"
#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/root_search.h"
#include "tapeflow/solve/solver_verbs.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

// Whether the spectral radius of J⁻¹ J(root + move) - I is small, by the
// power method. Each element is measured in its own move, so that no unit
// enters.
inline bool IsJacobianSteady(Equations& equations, const Numbers& root,
                             const flat::DenseLu& jacobian,
                             const Numbers& move) {
  const size_t n = root.size();
  Numbers nearby = root;
  flat::AddMultiple(1, move, nearby);
  Numbers v(n);
  for (size_t i = 0; i < n; ++i) v[i] = std::cos(static_cast<double>(i));
  const double longest = flat::MaxNorm(move);
  if (longest == 0) return true;
  Numbers units(n);
  for (size_t i = 0; i < n; ++i) units[i] = std::fabs(move[i]) / longest;
  double growth = 0;
  Numbers image(n);
  for (int round = 0; round < 3; ++round) {
    for (size_t i = 0; i < n; ++i) v[i] = units[i] > 0 ? v[i] / units[i] : 0;
    Numbers u = v;
    jacobian.SolveTransposed(u.data());
    equations.Pull(0, nearby.data(), u.data(), image.data(), nullptr);
    for (size_t i = 0; i < n; ++i) v[i] = (image[i] - v[i]) * units[i];
    if (!flat::AllFinite(v)) return false;
    growth = flat::MaxNorm(v);
    if (growth == 0) break;
    for (double& element : v) element /= growth;
  }
  return growth < 0.25;
}

// Tells a simple root, which has derivatives, from a multiple one.
//
// The search stops short of a multiple root, where the Jacobian J is small but
// not zero. At a simple root there is a distance that is long enough to show in
// f above its rounding, and yet so short that J hardly changes. At a multiple
// root there is none. No unit enters, so the size of the root does not matter.
//
// It starts from the shortest move that covers the root's uncertainty, and
// lengthens each element until it shows.
inline bool IsSimpleRoot(Equations& equations, const Numbers& root,
                         const flat::DenseLu& jacobian, double epsilon) {
  constexpr double kLongest = 1e300;
  const size_t n = root.size();
  Numbers f(n);
  equations.Evaluate(0, root.data(), f.data());
  Numbers move = jacobian.Solved(f);
  for (size_t i = 0; i < n; ++i) {
    move[i] += std::copysign(8 * epsilon * root[i], move[i]);
    // The Jacobian alone decides at a root that is exactly zero.
    if (root[i] == 0) move[i] = 0;
  }
  for (int round = 0;; ++round) {
    if (!flat::AllFinite(move) || flat::MaxNorm(move) > kLongest) return false;
    const std::vector<bool> shows =
        FollowsJacobian(equations, jacobian, root, f, move, 0.25);
    bool all_show = true;
    for (size_t i = 0; i < n; ++i) {
      if (shows[i] || move[i] == 0) continue;
      move[i] *= 4;
      all_show = false;
    }
    // Once J has changed, no longer move can help.
    if ((all_show || round % 8 == 7) &&
        !IsJacobianSteady(equations, root, jacobian, move))
      return false;
    if (all_show) return true;
  }
}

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
    if (jacobian.is_singular() || !IsSimpleRoot(problem.values, root, jacobian,
                                                limits_.tolerance.epsilon)) {
      ThrowError(ErrorCode::kFailedPrecondition, kName,
                 "the Jacobian is singular at the root, as far as rounding can "
                 "tell, so the root has no derivative");
    }
    return jacobian;
  }

  RootLimits limits_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_NEWTON_H_
