// Integrate's algorithm.
//
// A gradient comes from the adjoint equations λ' = -λᵀ ∂f/∂y and
// μ' = -λᵀ ∂f/∂p, which run backward with steps and error control of their own.
// They need y. Running that backward would blow up wherever the flow contracts,
// so its steps are recomputed forward from a bounded number of checkpoints.

#ifndef TAPEFLOW_SOLVE_INTEGRATOR_H_
#define TAPEFLOW_SOLVE_INTEGRATOR_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/dormand_prince.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/solver_verbs.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

class Integrator final : public Solver {
 public:
  static constexpr const char* kName = DormandPrince::kName;
  static constexpr bool kSolveNeedsPull = false;

  Integrator(const IntegrateOptions& options, double epsilon)
      : tolerance_(kName, options, epsilon, 1e-8),
        max_steps_(CheckAtLeast(kName, "max_steps", options.max_steps, 1)),
        checkpoints_(static_cast<size_t>(
            CheckAtLeast(kName, "checkpoints", options.checkpoints, 1))) {}

  static void CheckTimes(const Numbers& times) {
    if (times.empty()) {
      ThrowError(ErrorCode::kInvalidArgument, kName,
                 "there are no times; the first is that of the initial state");
    }
    if (!std::isfinite(flat::MaxNorm(times) + (times.back() - times.front())))
      ThrowError(ErrorCode::kInvalidArgument, kName,
                 "the times must be finite");
    const bool rises = times.back() >= times.front();
    for (size_t i = 1; i < times.size(); ++i) {
      if (rises ? times[i] >= times[i - 1] : times[i] <= times[i - 1]) continue;
      ThrowError(ErrorCode::kInvalidArgument, kName,
                 "the times must be sorted, rising or falling, but time ", i,
                 " is ", times[i], " after ", times[i - 1]);
    }
  }

  Numbers Solve(const Problem& problem, const Numbers& start) const override {
    CheckTimes(problem.times);
    OdePosition at = {.t = problem.times[0], .y = start};
    DormandPrince stepper = ForwardStepper(problem, start);
    stepper.Start(at);
    Numbers y(problem.times.size() * start.size());
    for (size_t time = 0; time < problem.times.size(); ++time) {
      at.steps = 0;
      while (at.t != problem.times[time])
        stepper.Advance(at, problem.times[time]);
      ForEachAt(problem, time, [&](size_t i, size_t j) { y[j] = at.y[i]; });
    }
    return y;
  }

  SolverGradient Pull(const Problem& problem, const Numbers& y,
                      const Numbers& dy) const override {
    const size_t size = problem.size();
    const auto solution_at = [&](size_t time) {
      Numbers state(size);
      ForEachAt(problem, time, [&](size_t i, size_t j) { state[i] = y[j]; });
      return state;
    };
    // The tolerances apply to a cotangent whose largest element is 1.
    const double scale = flat::MaxNorm(dy);
    if (scale == 0) return {Numbers(size), Numbers(problem.num_wanted)};

    DormandPrince forward = ForwardStepper(problem, solution_at(0));
    OdePosition ahead;  // The end of forward's last step.
    Numbers state(size);
    OdePosition adjoint = {.t = problem.times.back(),
                           .y = Numbers(size + problem.num_wanted)};
    const auto slope = [&](double t, const double* lambda, double* rate) {
      forward.Interpolate(ahead, t, state);
      problem.lifted.Pull(t, state.data(), lambda, rate, rate + size);
      for (size_t i = 0; i < adjoint.y.size(); ++i) rate[i] = -rate[i];
    };
    DormandPrince backward("the gradient", slope, tolerance_.relative,
                           Numbers(adjoint.y.size(), tolerance_.absolute),
                           max_steps_);
    for (size_t time = problem.times.size(); time-- > 0;) {
      ForEachAt(problem, time,
                [&](size_t i, size_t j) { adjoint.y[i] += dy[j] / scale; });
      if (time == 0) break;
      adjoint.steps = 0;
      ahead = {.t = problem.times[time - 1],
               .y = solution_at(time - 1),
               .step_size = ahead.step_size};
      forward.Start(ahead);
      VisitStepsBackward(forward, ahead, problem.times[time], [&] {
        if (adjoint.t == problem.times[time]) backward.Start(adjoint);
        while (adjoint.t != forward.from())
          backward.Advance(adjoint, forward.from());
      });
    }
    for (double& element : adjoint.y) element *= scale;
    const auto split = adjoint.y.begin() + static_cast<std::ptrdiff_t>(size);
    return {Numbers(adjoint.y.begin(), split), Numbers(split, adjoint.y.end())};
  }

 private:
  // Calls `visit(index in a state, index in the solution)` for one time.
  template <class Visit>
  static void ForEachAt(const Problem& problem, size_t time, Visit visit) {
    const size_t n = problem.block_size;
    for (size_t b = 0; b < problem.num_blocks(); ++b) {
      for (size_t i = 0; i < n; ++i)
        visit(b * n + i, (b * problem.times.size() + time) * n + i);
    }
  }

  // A tangent along a short direction gets a finer absolute tolerance.
  DormandPrince ForwardStepper(const Problem& problem,
                               const Numbers& start) const {
    const size_t n = problem.block_size;
    Numbers absolute(n, tolerance_.absolute);
    for (size_t b = 1; b < problem.num_blocks(); ++b) {
      const double direction = std::max(problem.parameter_sizes[b],
                                        flat::MaxNorm(start.data() + b * n, n));
      const double scaled = tolerance_.absolute * direction;
      absolute.insert(absolute.end(), n,
                      std::isnormal(scaled) ? scaled : tolerance_.absolute);
    }
    return {problem.order == 0 ? "the solution" : "the solution's derivative",
            [&equations = problem.lifted](double t, const double* y,
                                          double* slope) {
              equations.Evaluate(t, y, slope);
            },
            tolerance_.relative, std::move(absolute), max_steps_};
  }

  // Calls `visit` for each step from `at` to `target`, last first, just after
  // `stepper` has taken that step with `at`.
  template <class Visit>
  void VisitStepsBackward(DormandPrince& stepper, OdePosition& at,
                          double target, Visit visit) const {
    // Only a step that lands is not counted, so `steps` numbers the others.
    std::vector<OdePosition> saved;
    int64_t count = 0;
    for (; at.t != target; ++count) {
      if (saved.size() < checkpoints_) saved.push_back(at);
      stepper.Advance(at, target);
    }
    if (count == 0) return;
    visit();
    if (static_cast<size_t>(count) > checkpoints_ + 1) saved.resize(1);
    for (int64_t step = count - 2; step >= 0; --step) {
      while (saved.back().steps > step) saved.pop_back();
      at = saved.back();
      while (at.steps < step) {
        const size_t free = checkpoints_ - saved.size();
        const int64_t left = step + 1 - at.steps;
        for (int64_t i = Stride(left, free); i > 0; --i)
          stepper.Advance(at, target);
        if (at.t == target) {
          ThrowError(ErrorCode::kFailedPrecondition, kName,
                     "the function gave other results when its steps were "
                     "recomputed for the gradient");
        }
        if (free > 0) saved.push_back(at);
      }
      stepper.Advance(at, target);
      visit();
    }
  }

  // How far to go before the next checkpoint, with `steps` to reverse. With s
  // checkpoints and r runs of each step, C(s + r, s) steps can be reversed
  // (Griewank, 1992). So leave to the `free` ones as many as they can do.
  static int64_t Stride(int64_t steps, size_t free) {
    const auto s = static_cast<double>(free);
    double with_free = 1;  // C(s + r, s)
    double with_all = 1;   // C(s + 1 + r, s + 1)
    for (double r = 1; free > 0 && with_all < static_cast<double>(steps); ++r) {
      with_free = with_free * (s + r) / r;
      with_all += with_free;
    }
    return std::max<int64_t>(1, steps - std::llround(with_free));
  }

  Tolerance tolerance_;
  int64_t max_steps_;
  size_t checkpoints_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_INTEGRATOR_H_
