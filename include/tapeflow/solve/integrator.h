// Integrate's algorithm.
//
// A gradient comes from the adjoint equations λ' = -λᵀ ∂f/∂y and
// μ' = -λᵀ ∂f/∂p, which run backward with steps and error control of their own.
// They are as stable backward as the equations are forward, and as stiff, so
// they choose their own method too. StepReversal gives them y.
// In either mode a jump of f adds a term of its own, which Crossing finds.

#ifndef TAPEFLOW_SOLVE_INTEGRATOR_H_
#define TAPEFLOW_SOLVE_INTEGRATOR_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/burst_check.h"
#include "tapeflow/solve/crossing.h"
#include "tapeflow/solve/ode_stepper.h"
#include "tapeflow/solve/parameter_error.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/solver_verbs.h"
#include "tapeflow/solve/step_reversal.h"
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
    const auto run = [&](const Integrator& method, BurstCheck& check) {
      Numbers y(problem.times.size() * start.size());
      const auto store = [&](size_t time, Numbers& state) {
        ForEachAt(problem, time, [&](size_t i, size_t j) { y[j] = state[i]; });
        return false;
      };
      method.Follow(problem, start, {problem.times, store}, check);
      return y;
    };
    return CheckedSolution(
        problem, run, [&](size_t place) { return place % problem.block_size; });
  }

  SolverGradient Pull(const Problem& problem, const Numbers& y,
                      const Numbers& dy) const override {
    Numbers start(problem.size());
    ForEachAt(problem, 0, [&](size_t i, size_t j) { start[i] = y[j]; });
    const double scale = flat::MaxNorm(dy);
    const auto add = [&](size_t time, Numbers& adjoint) {
      ForEachAt(problem, time,
                [&](size_t i, size_t j) { adjoint[i] += dy[j] / scale; });
    };
    const Stops stops = {problem.times, [](size_t, Numbers&) { return false; },
                         add};
    return CheckedGradient(
        problem, scale, [&](const Integrator& method, BurstCheck& check) {
          return method.FollowBack(problem, start, stops, check);
        });
  }

  // These two give the result of `run(method, check)`, which they repeat with a
  // looser method if a burst calls for that.
  template <class Run, class ElementAt>
  Numbers CheckedSolution(const Problem& problem, Run run,
                          ElementAt element_at) const {
    BurstCheck check;
    Numbers y = run(*this, check);
    if (check.IsNeeded(tolerance_))
      check.CompareTangents(tolerance_, problem, y, RunLooser(run), element_at);
    return y;
  }

  // The tolerances apply to cotangents whose largest element is 1, so `run`
  // divides them by `scale`.
  template <class Run>
  SolverGradient CheckedGradient(const Problem& problem, double scale,
                                 Run run) const {
    const size_t size = problem.size();
    if (scale == 0) return {Numbers(size), Numbers(problem.num_wanted)};
    BurstCheck check;
    Numbers adjoint = run(*this, check);
    if (check.IsNeeded(tolerance_))
      check.CompareCotangents(tolerance_, problem, adjoint, RunLooser(run));
    for (double& element : adjoint) element *= scale;
    const auto split = adjoint.begin() + static_cast<std::ptrdiff_t>(size);
    return {Numbers(adjoint.begin(), split), Numbers(split, adjoint.end())};
  }

  // The times on which the steps land, and what happens at each.
  struct Stops {
    const Numbers& times;
    // It may change the state, and gives whether it did.
    std::function<bool(size_t stop, Numbers& y)> arrive;
    // The transpose of that, on the cotangents of the state and the parameters.
    // It also adds those of any outputs at the stop.
    std::function<void(size_t stop, Numbers& adjoint)> pull = {};
    // Whether `arrive` allows for a jump of f that is at this stop.
    std::function<bool(size_t stop, const Jump& jump)> covers_jump = {};
  };

  void Follow(const Problem& problem, const Numbers& start, const Stops& stops,
              BurstCheck& check) const {
    OdeStepper stepper =
        ForwardStepper(problem, start, problem.inner_blocks, /*pulls=*/false);
    OdePosition at = stepper.Start(stops.times[0], start);
    for (size_t stop = 0; stop < stops.times.size(); ++stop) {
      const double target = stops.times[stop];
      at.BeginInterval(target);
      while (at.t != target) {
        stepper.Advance(at, target);
        bool has_changed = false;
        for (const Jump& jump : stepper.jumps()) {
          if (IsCovered(stops, stop, jump)) continue;
          has_changed |=
              Crossing(problem, tolerance_, jump, at.interval).Push(at.y);
        }
        if (has_changed) stepper.Refresh(at);
      }
      if (stops.arrive(stop, at.y)) stepper.Refresh(at);
    }
    check = {problem.order, at.history.largest_swell,
             std::move(at.history.peaks)};
  }

  // The cotangents of the start and the parameters, end to end.
  Numbers FollowBack(const Problem& problem, const Numbers& start,
                     const Stops& stops, BurstCheck& check) const {
    OdeStepper forward =
        ForwardStepper(problem, start, problem.num_blocks(), /*pulls=*/true);
    StepReversal steps(forward, checkpoints_);
    OdePosition at = forward.Start(stops.times[0], start);
    for (size_t stop = 0; stop < stops.times.size(); ++stop) {
      at.BeginInterval(stops.times[stop]);
      if (stop > 0) steps.Run(at, stops.times[stop]);
      if (stops.arrive(stop, at.y)) forward.Refresh(at);
    }
    OdePosition adjoint = RunAdjoint(problem, stops, steps);
    check = {problem.order + 1, at.history.largest_swell,
             std::move(adjoint.history.peaks)};
    return std::move(adjoint.y);
  }

  const Tolerance& tolerance() const { return tolerance_; }

  // A jump matters in the blocks that are differentiated, which are the first
  // `watched_blocks`. A tangent along a short direction gets a finer absolute
  // tolerance.
  OdeStepper ForwardStepper(const Problem& problem, const Numbers& start,
                            size_t watched_blocks, bool pulls) const {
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
    // Block 1 is a first derivative at any order.
    const size_t num_linear = problem.order > 1 ? 1 : problem.num_blocks() - 1;
    OdeStepper::Settings settings = {
        .what =
            problem.order == 0 ? "the solution" : "the solution's derivative",
        .absolute = std::move(absolute),
        .layout = {n, problem.num_blocks(), std::min<size_t>(num_linear, 1),
                   num_linear},
        .order = problem.order,
        .first_derivative = n,
        .num_watched = watched_blocks * n,
        .watched_slope =
            SlopeOf(watched_blocks == 1 && problem.order > 0 ? problem.values
                                                             : problem.lifted),
        .values_slope = problem.order > 0 ? SlopeOf(problem.values) : nullptr,
        // In float32 a high difference shows little but rounding.
        .finds_slight_jumps = may_jump_ && !tolerance_.is_float(),
        .burst_order = problem.order + (pulls ? 1 : 0),
        .first_time = problem.times.front(),
        .last_time = problem.times.back(),
        .max_steps = max_steps_,
        .scan_points = scan_points_};
    if (pulls && problem.num_wanted > 0)
      settings.further_error = ParameterError(problem, tolerance_);
    return {SlopeOf(problem.lifted), tolerance_, std::move(settings)};
  }

 private:
  template <class Run>
  Numbers RunLooser(Run run) const {
    Integrator looser = *this;
    looser.tolerance_ = BurstCheck::Looser(tolerance_);
    BurstCheck unused;
    return run(looser, unused);
  }

  static OdeSlope SlopeOf(Equations& equations) {
    return [&equations](double t, const double* y, double* slope) {
      equations.Evaluate(t, y, slope);
    };
  }

  // Calls `visit(index in a state, index in the solution)` for one time.
  template <class Visit>
  static void ForEachAt(const Problem& problem, size_t time, Visit visit) {
    const size_t n = problem.block_size;
    for (size_t b = 0; b < problem.num_blocks(); ++b) {
      for (size_t i = 0; i < n; ++i)
        visit(b * n + i, (b * problem.times.size() + time) * n + i);
    }
  }

  // Whether a jump on the way to a stop is at it, as far as the steps can tell.
  bool IsCovered(const Stops& stops, size_t stop, const Jump& jump) const {
    if (!stops.covers_jump || !stops.covers_jump(stop, jump)) return false;
    return std::fabs(stops.times[stop] - jump.before.t) <=
           100 * std::max(tolerance_.usual, tolerance_.relative) *
               std::fabs(stops.times[stop] - stops.times[stop - 1]);
  }

  OdePosition RunAdjoint(const Problem& problem, const Stops& stops,
                         StepReversal& steps) const {
    const size_t size = problem.size();
    const size_t total = size + problem.num_wanted;
    OdePosition adjoint(stops.times.back(), Numbers(total));
    StepReversal::Span span;
    Numbers state(size);
    const auto slope = [&](double t, const double* lambda, double* rate) {
      const Interpolant* curve = nullptr;
      double fraction = 0;
      for (const StepReversal::Step& step : span) {
        curve = &step.curve;
        fraction = (adjoint.origin - curve->t0 + t) / (curve->t1 - curve->t0);
        if (fraction >= 0) break;
      }
      curve->Evaluate(fraction, state.data());
      // Rounding must not carry the time out of the step.
      const double time =
          t == curve->t0 - adjoint.origin ? curve->t0 : adjoint.origin + t;
      problem.lifted.Pull(time, state.data(), lambda, rate, rate + size);
      for (size_t i = 0; i < total; ++i) rate[i] = -rate[i];
    };
    OdeStepper backward(
        slope, tolerance_,
        {.what = "the gradient",
         .absolute = Numbers(total, tolerance_.absolute),
         .layout = {problem.block_size, problem.num_blocks(), 0, 1},
         .order = problem.order + (problem.num_wanted > 0 ? 1 : 0),
         .first_time = problem.times.back(),
         .last_time = problem.times.front(),
         .max_steps = max_steps_,
         .scan_points = scan_points_});
    for (size_t stop = stops.times.size(); stop-- > 0;) {
      stops.pull(stop, adjoint.y);
      if (stop == 0) break;
      const double interval =
          std::fabs(stops.times[stop] - stops.times[stop - 1]);
      adjoint.steps = 0;
      bool has_changed = true;
      steps.ReverseLeg([&](StepReversal::Span next) {
        span = next;
        const auto& [step, jumps, is_implicit, tightening] = span.front();
        // A cotangent sets off fast modes, which may die within the rounding
        // of t, and a burst magnifies that rounding. So in an implicit step or
        // a burst, time is counted from the end of the step.
        const double origin = is_implicit || tightening < 1 ? step.t1 : 0;
        const double length = std::fabs(step.t1 - step.t0);
        adjoint.Rebase(origin, step.t1 - origin);
        // The equations hardly change within an implicit step. What falls a
        // hundredfold in it is a fast mode, whose errors die with it, and which
        // need not be followed all the way to zero.
        adjoint.history.floors.resize(is_implicit ? total : 0);
        for (double& floor : adjoint.history.floors) floor /= 100;
        // In stiff equations the interval is no measure of a short time.
        adjoint.interval =
            steps.is_stiff() ? std::min(interval, 1e3 * length) : interval;
        if (std::exchange(has_changed, false)) backward.Refresh(adjoint);
        adjoint.history.tightening = tightening;
        const double target = span.back().curve.t0 - origin;
        while (adjoint.t != target) backward.Advance(adjoint, target);
        for (size_t k = jumps.size(); k-- > 0;) {
          if (IsCovered(stops, stop, jumps[k])) continue;
          has_changed |=
              Crossing(problem, tolerance_, jumps[k], interval).Pull(adjoint.y);
        }
      });
    }
    return adjoint;
  }

  Tolerance tolerance_;
  int64_t max_steps_;
  size_t checkpoints_;
  int64_t scan_points_;
  bool may_jump_;  // A coarser default grid means that f makes no comparison.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_INTEGRATOR_H_
