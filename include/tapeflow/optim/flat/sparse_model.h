// The linear model for a sparse Jacobian.
//
// It solves the normal equations by Cholesky's method for as long as that is
// accurate. JᵀJ has the square of J's condition number, so its rounding hides
// the directions in which J is weakest. Once those matter it turns to QR.

#ifndef TAPEFLOW_OPTIM_FLAT_SPARSE_MODEL_H_
#define TAPEFLOW_OPTIM_FLAT_SPARSE_MODEL_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/optim/flat/linear_model.h"
#include "tapeflow/optim/flat/sparse/factor.h"
#include "tapeflow/optim/flat/sparse/qr.h"

namespace tapeflow::internal::flat {

// What the sparse models of one run share.
struct SparseWorkspace {
  // Analyses the pattern only if it has changed, or if QR needs its long rows.
  SparseFactor& FactorFor(const JacobianRows& jacobian) {
    if (factor == nullptr || factor->pattern() != jacobian.pattern ||
        (uses_qr && factor->has_long_rows())) {
      factor.reset();
      factor = std::make_unique<SparseFactor>(
          jacobian.pattern,
          uses_qr ? std::vector<int>() : FewLongRows(*jacobian.pattern));
    }
    return *factor;
  }

  std::unique_ptr<SparseFactor> factor;
  int64_t num_factorizations = 0;
  bool uses_qr = false;
  // It is added to the diagonal of JᵀJ, whose entries are 1, so that rounding
  // cannot make a singular matrix indefinite.
  double shift = 16 * kEpsilon;
  double last_damping = 0;
};

// It works on columns of norm 1. A step q for those is the step p = w q for the
// scaled ones, where each weight w is a scale over a norm.
class SparseModel final : public LinearModel {
 public:
  SparseModel(const LinearProblem& problem, SparseWorkspace& workspace)
      : jacobian_(problem.jacobian),
        r_(problem.r),
        workspace_(workspace),
        tolerance_(RankTolerance(jacobian_, problem.epsilon)),
        inverse_norms_(jacobian_.num_columns),
        weights_(jacobian_.num_columns),
        downhill_(jacobian_.num_columns) {
    for (size_t j = 0; j < weights_.size(); ++j) {
      if (problem.scales[j] == 0 || problem.norms[j] < 1e-300) continue;
      inverse_norms_[j] = 1 / problem.norms[j];
      weights_[j] = std::min(problem.scales[j] / problem.norms[j], 1e100);
      downhill_[j] = -problem.gradient[j] / problem.norms[j];
      ++num_free_;
    }
  }

  Step Undamped() override { return Damped(0); }

  // Each round is a factorisation, so a rough length will do.
  Step OfLength(double radius) override {
    Vector gradient = downhill_;
    for (size_t j = 0; j < gradient.size(); ++j)
      gradient[j] /= std::max(weights_[j], 1.0);
    // Less than this would damp no unknown.
    const double least = 1e-30 / std::pow(std::max(MaxNorm(weights_), 1.0), 2);
    return FindDamping([&](double lambda) { return Damped(lambda); }, radius,
                       /*slack=*/0.3, Norm(gradient), least,
                       workspace_.last_damping);
  }

  bool Sharpen() override {
    if (workspace_.uses_qr) return false;
    if (undamped_at_ != workspace_.num_factorizations) Undamped();
    workspace_.uses_qr = workspace_.uses_qr ||
                         factor().LeastEigenvalue() < 30 * workspace_.shift;
    return workspace_.uses_qr;
  }

  size_t rank() const override { return num_free_ - num_dropped_; }

 private:
  SparseFactor& factor() { return workspace_.FactorFor(jacobian_); }

  Step Damped(double lambda) {
    Step step;
    if (workspace_.uses_qr || !ByCholesky(lambda, step)) {
      workspace_.uses_qr = true;
      step = ByQr(lambda);
    }
    ++workspace_.num_factorizations;
    if (lambda == 0) {
      undamped_at_ = workspace_.num_factorizations;
      return step;
    }
    workspace_.last_damping = lambda;
    Vector pull = step.p;
    for (size_t j = 0; j < pull.size(); ++j) pull[j] *= weights_[j];
    step.shrink_rate =
        std::pow(Norm(factor().SolveLower(pull)) / step.length, 2);
    return step;
  }

  // The squares of the damping of q. A held unknown has 1.
  Vector Diagonal(double lambda, double shift) const {
    Vector diagonal = weights_;
    for (double& w : diagonal) w = w == 0 ? 1 : shift + lambda * w * w;
    return diagonal;
  }

  bool ByCholesky(double lambda, Step& step) {
    factor().Load(jacobian_, inverse_norms_);
    while (!factor().Cholesky(Diagonal(lambda, workspace_.shift))) {
      workspace_.shift *= 16;
      if (workspace_.shift > 1e-10) return false;
    }
    const Vector q = factor().Solve(downhill_);
    step = StepOf(q);
    // Otherwise the shift, and not J, has decided much of the step.
    return AllFinite(q) && workspace_.shift * Dot(q, q) <= 0.1 * step.decrease;
  }

  Step ByQr(double lambda) {
    Vector diagonal = Diagonal(lambda, 0);
    for (double& element : diagonal) element = std::sqrt(element);
    factor().Load(jacobian_, inverse_norms_);
    const SparseQr qr(factor(), diagonal, r_, lambda == 0 ? tolerance_ : 0);
    if (lambda == 0) num_dropped_ = qr.num_dropped();
    Vector q = qr.Solution();
    for (double& element : q) element = -element;
    return StepOf(std::move(q));
  }

  Step StepOf(Vector q) const {
    Vector move = q;
    for (size_t j = 0; j < q.size(); ++j) move[j] *= inverse_norms_[j];
    const Vector change = jacobian_.Times(move);
    const double decrease = 2 * Dot(downhill_, q) - Dot(change, change);
    for (size_t j = 0; j < q.size(); ++j) q[j] *= weights_[j];
    const double length = Norm(q);
    return {std::move(q), length, decrease, 0};
  }

  const JacobianRows& jacobian_;
  const Vector& r_;
  SparseWorkspace& workspace_;
  double tolerance_;
  // These three are zero for an unknown that is held, or that has no slope.
  Vector inverse_norms_;
  Vector weights_;
  Vector downhill_;
  size_t num_free_ = 0;
  size_t num_dropped_ = 0;
  int64_t undamped_at_ = -1;  // The number of its undamped factorisation.
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_SPARSE_MODEL_H_
