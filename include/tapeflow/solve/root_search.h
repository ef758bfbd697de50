// Newton's method with a line search.
//
// No absolute tolerance suits every scale. So by default each element is
// refined relative to its own size for as long as that helps. One that is near
// zero ends where the function's rounding is shown to hide the rest.

#ifndef TAPEFLOW_SOLVE_ROOT_SEARCH_H_
#define TAPEFLOW_SOLVE_ROOT_SEARCH_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tapeflow/base/dense_lu.h"
#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

// For each element, whether J⁻¹ (f(x + move) - f(x)) is within `slack` of
// `move`, as it is for a linear function without rounding. `f` is f(x).
inline std::vector<bool> FollowsJacobian(Equations& equations,
                                         const flat::DenseLu& jacobian,
                                         Numbers x, const Numbers& f,
                                         const Numbers& move, double slack) {
  flat::AddMultiple(1, move, x);
  Numbers change(x.size());
  equations.Evaluate(0, x.data(), change.data());
  flat::AddMultiple(-1, f, change);
  jacobian.Solve(change.data());
  std::vector<bool> follows(x.size());
  if (!flat::AllFinite(change)) return follows;
  for (size_t i = 0; i < x.size(); ++i)
    follows[i] = std::fabs(change[i] - move[i]) <= slack * std::fabs(move[i]);
  return follows;
}

class RootSearch {
 public:
  static constexpr const char* kName = "FindRoot";

  RootSearch(Equations& equations, const RootLimits& limits, Numbers guess)
      : equations_(equations),
        tolerance_(limits.tolerance),
        max_iterations_(limits.max_iterations),
        relative_(tolerance_.is_default ? 4 * tolerance_.epsilon
                                        : tolerance_.relative),
        x_(std::move(guess)),
        f_(x_.size()),
        absolute_(x_.size(), tolerance_.absolute),
        rounding_(x_.size()) {}

  static Numbers FiniteJacobian(Equations& equations, const Numbers& x) {
    Numbers jacobian = equations.Jacobian(x.data(), x.size());
    if (!flat::AllFinite(jacobian)) {
      ThrowError(ErrorCode::kFailedPrecondition, kName,
                 "the Jacobian is NaN or infinite at a point of the search");
    }
    return jacobian;
  }

  Numbers Run() && {
    equations_.Evaluate(0, x_.data(), f_.data());
    if (!flat::AllFinite(f_)) {
      ThrowError(ErrorCode::kInvalidArgument, kName,
                 "the function is NaN or infinite at the guess");
    }
    for (int64_t iteration = 0; flat::MaxNorm(f_) != 0; ++iteration) {
      if (iteration == max_iterations_) {
        ThrowError(ErrorCode::kResourceExhausted, kName, "did not converge in ",
                   iteration, " iterations; the largest residual is ",
                   flat::MaxNorm(f_),
                   ". Try another guess, or raise max_iterations");
      }
      const flat::DenseLu jacobian = Linearize();
      if (jacobian.is_singular()) {
        ThrowError(ErrorCode::kFailedPrecondition, kName,
                   "the Jacobian is singular after ", iteration,
                   " iterations, where the largest residual is ",
                   flat::MaxNorm(f_), ". Try another guess");
      }
      const Numbers step = jacobian.Solved(f_);
      CheckNotFading(step);
      if (Excess(step) == 0 || Distance(jacobian, f_) == 0) {
        flat::AddMultiple(-1, step, x_);
        break;
      }
      if (Descend(jacobian, step) || AllowForNoise(jacobian, step)) continue;
      ThrowError(ErrorCode::kFailedPrecondition, kName,
                 "did not converge: no step lowers the largest residual of ",
                 flat::MaxNorm(f_),
                 ". There may be no root near the guess, or the tolerances may "
                 "be finer than rounding allows");
    }
    return std::move(x_);
  }

 private:
  flat::DenseLu Linearize() {
    const size_t n = x_.size();
    Numbers jacobian = FiniteJacobian(equations_, x_);
    for (size_t i = 0; i < n; ++i) {
      double reach = 0;
      for (size_t j = 0; j < n; ++j)
        reach += std::fabs(jacobian[i * n + j] * x_[j]);
      rounding_[i] = tolerance_.is_scale_free
                         ? tolerance_.epsilon * (reach + 4 * tolerance_.least)
                         : 0;
    }
    return {std::move(jacobian), n, tolerance_.epsilon};
  }

  // A function such as exp(-x) leads the search onward until it underflows to
  // zero, which is no root. Its steps go outward, or do not shrink.
  void CheckNotFading(const Numbers& step) {
    const double length = Excess(step);
    bool recedes = length > 0.99 * last_length_;
    last_length_ = length;
    bool underflows = false;
    for (size_t i = 0; i < x_.size(); ++i) {
      recedes |= std::fabs(x_[i] - step[i]) > 1.0001 * std::fabs(x_[i]);
      underflows |= f_[i] != 0 && std::fabs(f_[i]) < 1e3 * tolerance_.least;
    }
    receding_steps_ = recedes ? receding_steps_ + 1 : 0;
    if (!underflows || receding_steps_ < 10) return;
    ThrowError(ErrorCode::kFailedPrecondition, kName,
               "did not converge: the function only fades away as the search "
               "goes on. Try another guess");
  }

  // Whether `step` has leapt to where an equation has faded away, with the
  // residuals `f` at `trial`. Unlike at a root, that residual is then gone half
  // way there already, and its slope is gone too.
  bool HasFaded(const Numbers& trial, const Numbers& f, const Numbers& step) {
    const size_t n = x_.size();
    std::vector<size_t> gone;
    for (size_t i = 0; i < n; ++i) {
      if (std::fabs(f[i]) < 1e3 * tolerance_.least && f_[i] != 0)
        gone.push_back(i);
    }
    if (gone.empty()) return false;
    Numbers middle = x_;
    flat::AddMultiple(-0.5, step, middle);
    Numbers half_way(n);
    equations_.Evaluate(0, middle.data(), half_way.data());
    std::erase_if(gone, [&](size_t i) {
      return std::fabs(half_way[i]) >= 1e-3 * std::fabs(f_[i]);
    });
    if (gone.empty()) return false;
    const Numbers jacobian = equations_.Jacobian(trial.data(), n);
    return std::ranges::any_of(gone, [&](size_t i) {
      const double slope = flat::MaxNorm(&jacobian[i * n], n);
      return ieee::IsNan(slope) ||
             slope <
                 tolerance_.least / (tolerance_.epsilon * tolerance_.epsilon);
    });
  }

  double Allowed(size_t i) const {
    return absolute_[i] + relative_ * std::fabs(x_[i]);
  }

  // The longest element of `step` that is beyond its tolerance. So large
  // elements that have converged do not hide small ones that have not.
  double Excess(const Numbers& step) const {
    if (!flat::AllFinite(step)) return flat::kHuge;
    double excess = 0;
    for (size_t i = 0; i < step.size(); ++i) {
      if (std::fabs(step[i]) > Allowed(i))
        excess = std::max(excess, std::fabs(step[i]));
    }
    return excess;
  }

  // The Excess of the Newton step for `f`, ignoring residuals within rounding.
  double Distance(const flat::DenseLu& jacobian, Numbers f) const {
    if (!flat::AllFinite(f)) return flat::kHuge;
    for (size_t i = 0; i < f.size(); ++i) {
      if (std::fabs(f[i]) <= rounding_[i]) f[i] = 0;
    }
    return Excess(jacobian.Solved(std::move(f)));
  }

  // Halves the step until the next one, by the same Jacobian, is shorter.
  // Unlike the size of f, that does not depend on the units of the equations.
  bool Descend(const flat::DenseLu& jacobian, Numbers step) {
    if (!flat::AllFinite(step)) return false;
    const double distance = Distance(jacobian, f_);
    Numbers f(f_.size());
    for (double part = 1; Excess(step) > 0; part /= 2) {
      Numbers trial = x_;
      flat::AddMultiple(-1, step, trial);
      equations_.Evaluate(0, trial.data(), f.data());
      if (Distance(jacobian, f) < (1 - part / 4) * distance &&
          !HasFaded(trial, f, step)) {
        x_ = std::move(trial);
        f_ = std::move(f);
        return true;
      }
      if (flat::AllFinite(f) && f == f_) break;
      for (double& element : step) element /= 2;
    }
    return false;
  }

  // After a step has failed, accepts each element of it that is due to noise in
  // f. Then f ignores its Jacobian over a short move, but follows it to both
  // sides over a long one, which also shows that a root lies between.
  bool AllowForNoise(const flat::DenseLu& jacobian, const Numbers& step) {
    if (!tolerance_.is_scale_free || !flat::AllFinite(step)) return false;
    bool is_raised = false;
    const auto allow_where = [&](const auto& is_noise) {
      for (size_t i = 0; i < step.size(); ++i) {
        if (std::fabs(step[i]) <= Allowed(i) || !is_noise(i)) continue;
        absolute_[i] = 4 * std::fabs(step[i]);
        is_raised = true;
      }
      return is_raised;
    };
    if (allow_where([&](size_t i) {
          return std::fabs(step[i]) <= tolerance_.At(x_[i]);
        }))
      return true;
    const auto follows = [&](double multiple, double slack) {
      Numbers move(step.size());
      flat::AddMultiple(multiple, step, move);
      return FollowsJacobian(equations_, jacobian, x_, f_, move, slack);
    };
    const std::vector<bool> near = follows(1.0 / 16, 0.5);
    for (double multiple = 16; multiple < 1e6; multiple *= 16) {
      const std::vector<bool> ahead = follows(-multiple, 0.25);
      const std::vector<bool> behind = follows(multiple, 0.25);
      if (allow_where(
              [&](size_t i) { return !near[i] && ahead[i] && behind[i]; }))
        return true;
    }
    return false;
  }

  Equations& equations_;
  const Tolerance& tolerance_;
  int64_t max_iterations_;
  double relative_;
  Numbers x_;
  Numbers f_;
  Numbers absolute_;  // The tolerance of each element of x_.
  // How much each residual changes with the last digits of x_.
  Numbers rounding_;
  int64_t receding_steps_ = 0;
  double last_length_ = flat::kHuge;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_ROOT_SEARCH_H_
