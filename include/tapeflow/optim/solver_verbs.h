// The solvers. Each works on tensors or on doubles, according to its start.

#ifndef TAPEFLOW_OPTIM_SOLVER_VERBS_H_
#define TAPEFLOW_OPTIM_SOLVER_VERBS_H_

#include <type_traits>

#include "tapeflow/base/tree.h"
#include "tapeflow/base/verbs.h"
#include "tapeflow/optim/covariance.h"
#include "tapeflow/optim/manifold.h"
#include "tapeflow/optim/robust_loss.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow {
namespace internal {

// This is used only if the header that specialises it is not included.
template <class Leaf>
struct MinimizerImpl {
  static_assert(!std::is_same_v<Leaf, Leaf>,
                "tapeflow: a solver starts from a Tensor or a tree of them, "
                "and a struct needs TAPEFLOW_FIELDS. For doubles, include "
                "<tapeflow/optim/solvers.h>.");
};

}  // namespace internal

namespace optim {

// Minimises `f` from the tree `x0` within `bounds`, by L-BFGS-B. `f` is what
// Grad takes, and is called only within the bounds. `x0` is not changed, even
// if it holds variables. Failing to converge is no error: look at the result's
// converged() and `stop`.
template <class F, class Tree, class Lower, class Upper>
auto Lbfgs(F&& f, const Tree& x0, const Bounds<Lower, Upper>& bounds,
           const LbfgsOptions& options = {}) {
  static_assert(!internal::HoldsManifold<Tree>,
                "tapeflow: Lbfgs would leave the manifold that an unknown is "
                "on. Use LevenbergMarquardt, or unknowns that are free.");
  return internal::MinimizerImpl<internal::LeafKind<Tree>>::Lbfgs(
      f, internal::OwningCopy(x0), bounds, options);
}

// The same without bounds.
template <class F, class Tree>
auto Lbfgs(F&& f, const Tree& x0, const LbfgsOptions& options = {}) {
  return optim::Lbfgs(f, x0, Bounds<>(), options);
}

// Minimises the sum of the squares of all the numbers in the tree that
// `residuals` returns, where a Robust part has its loss in place of squares.
// Parts of `x0` may be on manifolds. It finds out by itself whether the
// Jacobian is sparse. In other ways it is like Lbfgs.
template <class F, class Tree, class Lower, class Upper>
auto LevenbergMarquardt(F&& residuals, const Tree& x0,
                        const Bounds<Lower, Upper>& bounds,
                        const LevenbergMarquardtOptions& options = {}) {
  return internal::MinimizerImpl<internal::LeafKind<Tree>>::LevenbergMarquardt(
      residuals, internal::OwningCopy(x0), bounds, options);
}

// The same without bounds.
template <class F, class Tree>
auto LevenbergMarquardt(F&& residuals, const Tree& x0,
                        const LevenbergMarquardtOptions& options = {}) {
  return optim::LevenbergMarquardt(residuals, x0, Bounds<>(), options);
}

// The CovarianceMatrix (JᵀJ)⁻¹ of the fit `x`, for residuals that are each
// divided by their standard deviation. Robust losses weigh the rows of J. An
// unknown that equal bounds fix has no variance. Throws if J is rank deficient.
template <class F, class Tree, class Lower = Unbounded, class Upper = Unbounded>
auto Covariance(F&& residuals, const Tree& x,
                const Bounds<Lower, Upper>& bounds = {}) {
  using Leaf = internal::LeafKind<Tree>;
  return CovarianceMatrix<Leaf>(internal::MinimizerImpl<Leaf>::Covariance(
      residuals, internal::OwningCopy(x), bounds));
}

}  // namespace optim
}  // namespace tapeflow

#endif  // TAPEFLOW_OPTIM_SOLVER_VERBS_H_
