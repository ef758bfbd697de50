// Integrate's algorithm.
//
// A gradient comes from the adjoint equations λ' = -λᵀ ∂f/∂y and
// μ' = -λᵀ ∂f/∂p, which run backward with steps and error control of their own.
// They need y. Running that backward would blow up wherever the flow contracts,
// so its steps are recomputed forward from a bounded number of checkpoints.
// In either mode a jump of f adds a term of its own, which Crossing finds.

#ifndef TAPEFLOW_SOLVE_INTEGRATOR_H_
#define TAPEFLOW_SOLVE_INTEGRATOR_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/crossing.h"
#include "tapeflow/solve/ode_stepper.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/solver_verbs.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

class Integrator final : public Solver {
 public:
  static constexpr const char* kName = OdeStepper::kName;
  static constexpr bool kSolveNeedsPull = false;
  static constexpr int64_t kScanPoints = 2048;

  Integrator(const IntegrateOptions& options, double epsilon,
             int64_t scan_points = kScanPoints)
      : tolerance_(kName, options, epsilon, 1e-8),
        max_steps_(CheckAtLeast(kName, "max_steps", options.max_steps, 1)),
        checkpoints_(static_cast<size_t>(
            CheckAtLeast(kName, "checkpoints", options.checkpoints, 1))),
        scan_points_(CheckAtLeast(kName, "scan_points",
                                  options.scan_points.value_or(scan_points),
                                  0)),
        may_jump_(scan_points == kScanPoints) {}

  static void CheckTimes(const Numbers& times) {
    if (times.empty()) {
      ThrowError(ErrorCode::kInvalidArgument, kName,
                 "there are no times; the first is that of the initial state");
    }
    if (!flat::AllFinite(times) ||
        !ieee::IsFinite(times.back() - times.front()))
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
    OdeStepper stepper = ForwardStepper(problem, start, problem.inner_blocks);
    OdePosition at = stepper.Start(problem.times[0], start);
    Numbers y(problem.times.size() * start.size());
    for (size_t time = 0; time < problem.times.size(); ++time) {
      at.BeginInterval(problem.times[time]);
      while (at.t != problem.times[time]) {
        stepper.Advance(at, problem.times[time]);
        bool has_changed = false;
        for (const Jump& jump : stepper.jumps()) {
          has_changed |=
              Crossing(problem, tolerance_, jump, at.interval).Push(at.y);
        }
        if (has_changed) stepper.Refresh(at);
      }
      ForEachAt(problem, time, [&](size_t i, size_t j) { y[j] = at.y[i]; });
    }
    return y;
  }

  SolverGradient Pull(const Problem& problem, const Numbers& y,
                      const Numbers& dy) const override {
    const size_t size = problem.size();
    // The tolerances apply to a cotangent whose largest element is 1.
    const double scale = flat::MaxNorm(dy);
    if (scale == 0) return {Numbers(size), Numbers(problem.num_wanted)};

    Numbers state(size);
    ForEachAt(problem, 0, [&](size_t i, size_t j) { state[i] = y[j]; });
    OdeStepper forward = ForwardStepper(problem, state, problem.num_blocks());
    std::vector<OdePosition> starts = IntervalStarts(problem, forward, state);
    const size_t total = size + problem.num_wanted;
    const auto slope = [&](double t, const double* lambda, double* rate) {
      forward.step().Interpolate(t, state.data());
      problem.lifted.Pull(t, state.data(), lambda, rate, rate + size);
      for (size_t i = 0; i < total; ++i) rate[i] = -rate[i];
    };
    OdeStepper backward(slope, tolerance_,
                        {.what = "the gradient",
                         .absolute = Numbers(total, tolerance_.absolute),
                         .block_size = problem.block_size,
                         .first_time = problem.times.back(),
                         .last_time = problem.times.front(),
                         .max_steps = max_steps_,
                         .scan_points = scan_points_});
    OdePosition adjoint(problem.times.back(), Numbers(total));
    for (size_t time = problem.times.size(); time-- > 0;) {
      ForEachAt(problem, time,
                [&](size_t i, size_t j) { adjoint.y[i] += dy[j] / scale; });
      if (time == 0) break;
      adjoint.BeginInterval(problem.times[time - 1]);
      bool has_changed = true;
      VisitStepsBackward(forward, starts[time - 1], problem.times[time], [&] {
        if (std::exchange(has_changed, false)) backward.Refresh(adjoint);
        while (adjoint.t != forward.step().t0())
          backward.Advance(adjoint, forward.step().t0());
        for (size_t k = forward.jumps().size(); k-- > 0;) {
          has_changed |= Crossing(problem, tolerance_, forward.jumps()[k],
                                  adjoint.interval)
                             .Pull(adjoint.y);
        }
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

  // A jump matters in the blocks that are differentiated, which are the first
  // `watched_blocks`. A tangent along a short direction gets a finer absolute
  // tolerance.
  OdeStepper ForwardStepper(const Problem& problem, const Numbers& start,
                            size_t watched_blocks) const {
    const size_t n = problem.block_size;
    Numbers absolute(n, tolerance_.absolute);
    for (size_t b = 1; b < problem.num_blocks(); ++b) {
      const double direction = std::max(problem.parameter_sizes[b],
                                        flat::MaxNorm(start.data() + b * n, n));
      const double scaled = tolerance_.absolute * direction;
      const bool is_normal =
          ieee::IsFinite(scaled) && scaled >= tolerance_.least;
      absolute.insert(absolute.end(), n,
                      is_normal && !tolerance_.is_scale_free
                          ? scaled
                          : tolerance_.absolute);
    }
    return {[&equations = problem.lifted](double t, const double* y,
                                          double* slope) {
              equations.Evaluate(t, y, slope);
            },
            tolerance_,
            {.what = problem.order == 0 ? "the solution"
                                        : "the solution's derivative",
             .absolute = std::move(absolute),
             .block_size = n,
             .first_derivative = n,
             .num_watched = watched_blocks * n,
             // In float32 a high difference shows little but rounding.
             .finds_slight_jumps =
                 may_jump_ && watched_blocks > 0 && !tolerance_.is_float(),
             .first_time = problem.times.front(),
             .last_time = problem.times.back(),
             .max_steps = max_steps_,
             .scan_points = scan_points_}};
  }

  // The position at each time but the last. The solution alone would lack what
  // the stepper has learned of the scales by then.
  static std::vector<OdePosition> IntervalStarts(const Problem& problem,
                                                 OdeStepper& stepper,
                                                 const Numbers& start) {
    std::vector<OdePosition> starts;
    OdePosition at = stepper.Start(problem.times[0], start);
    for (size_t time = 0; time + 1 < problem.times.size(); ++time) {
      while (at.t != problem.times[time])
        stepper.Advance(at, problem.times[time]);
      at.BeginInterval(problem.times[time + 1]);
      starts.push_back(at);
    }
    return starts;
  }

  // Calls `visit` for each step from `at` to `target`, last first, just after
  // `stepper` has taken that step with `at`.
  template <class Visit>
  void VisitStepsBackward(OdeStepper& stepper, OdePosition& at, double target,
                          Visit visit) const {
    // Only a step that lands is not counted, so `steps` numbers the others.
    std::vector<OdePosition> saved;
    int64_t count = 0;
    for (; at.t != target; ++count) {
      if (saved.size() < checkpoints_) saved.push_back(at);
      stepper.Advance(at, target);
    }
    if (count == 0) return;
    visit();
    if (static_cast<size_t>(count) > checkpoints_ + 1)
      saved.erase(saved.begin() + 1, saved.end());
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
  int64_t scan_points_;
  bool may_jump_;  // A coarser default grid means that f makes no comparison.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_INTEGRATOR_H_
