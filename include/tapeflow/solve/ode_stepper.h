// Chooses the steps of Integrate.

#ifndef TAPEFLOW_SOLVE_ODE_STEPPER_H_
#define TAPEFLOW_SOLVE_ODE_STEPPER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/dormand_prince.h"
#include "tapeflow/solve/error_scale.h"
#include "tapeflow/solve/jump_finder.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

// All that decides the steps from here on.
struct OdePosition : OdePoint {
  OdePosition(double time, Numbers state)
      : OdePoint{time, std::move(state)},
        history{.peaks = Numbers(y.size()),
                .in_front = std::vector<bool>(y.size(), true),
                .birth = time} {}

  // Sets out for the next of the requested times.
  void BeginInterval(double end) {
    interval = std::fabs(end - t);
    steps = 0;
  }

  ScaleHistory history;
  double step_size = 0;  // The next to try, or 0 if there is no guess.
  double interval = 0;   // Between the requested times on either side.
  int64_t steps = 0;     // Since the last of those.
  // A time within a pulse, which no step may pass over.
  std::optional<double> waypoint;
};

// Steps grow long where nothing changes, and their stages can all miss a pulse
// in f. This checks a step at the times of a fine grid: there f must agree with
// the slope of the interpolant. That finds a pulse in t and one in y alike.
class PulseScan {
 public:
  PulseScan(double first_time, double last_time, int64_t points, size_t size)
      : origin_(first_time),
        spacing_(points > 0
                     ? (last_time - first_time) / static_cast<double>(points)
                     : 0),
        y_(size),
        expected_(size),
        slope_(size) {}

  // The first time in the step at which it missed something. `allowed` is its
  // tolerance. A step that is recomputed gets the same answer, at no cost.
  std::optional<double> Find(const DormandPrince& step,
                             const Numbers& allowed) {
    // No two stages are more than half a step apart.
    if (spacing_ == 0 || step.length() <= 2 * std::fabs(spacing_))
      return std::nullopt;
    const std::pair key(step.t0(), step.t1());
    if (const auto found = misses_.find(key); found != misses_.end())
      return found->second;
    const double end = Place(step.t1());
    for (next_ = std::max(next_, std::floor(Place(step.t0())) + 1);
         next_ < end;) {
      const double t = origin_ + (next_++ + kPhase) * spacing_;
      if (t <= std::min(key.first, key.second) ||
          t >= std::max(key.first, key.second))
        continue;
      if (!Agrees(step, allowed, t)) return misses_[key] = t;
    }
    return std::nullopt;
  }

 private:
  // This offset keeps the grid off the round times at which pulses begin and
  // end.
  static constexpr double kPhase = 0.381966;

  double Place(double t) const { return (t - origin_) / spacing_ - kPhase; }

  bool Agrees(const DormandPrince& step, const Numbers& allowed, double t) {
    step.Interpolate(t, y_.data(), expected_.data());
    step.slope()(t, y_.data(), slope_.data());
    for (size_t i = 0; i < y_.size(); ++i) {
      // The interpolant is less accurate than the step, and its slope still
      // less.
      const double defect = step.length() * std::fabs(slope_[i] - expected_[i]);
      if (!ieee::IsFinite(defect) || defect > 50 * allowed[i]) return false;
    }
    return true;
  }

  double origin_;
  double spacing_;
  double next_ = 0;  // The number of the first point that is still unchecked.
  std::map<std::pair<double, double>, double> misses_;  // By the step's ends.
  Numbers y_, expected_, slope_;
};

class OdeStepper {
 public:
  static constexpr const char* kName = "Integrate";

  struct Settings {
    const char* what;  // It is named in errors.
    Numbers absolute;  // A tolerance for each element.
    size_t block_size;
    size_t first_derivative = 0;  // The elements before it are values.
    size_t num_watched = 0;       // Jumps are found in so many first elements.
    bool finds_slight_jumps = false;
    double first_time;
    double last_time;
    int64_t max_steps;
    int64_t scan_points;
  };

  OdeStepper(OdeSlope slope, const Tolerance& tolerance, Settings settings)
      : tolerance_(tolerance),
        settings_(std::move(settings)),
        step_(std::move(slope), settings_.absolute.size(),
              settings_.first_derivative),
        scale_(tolerance, settings_.absolute, settings_.block_size),
        scan_(settings_.first_time, settings_.last_time, settings_.scan_points,
              step_.size()) {}

  OdePosition Start(double t, Numbers y) const {
    OdePosition at(t, std::move(y));
    Refresh(at);
    return at;
  }

  // Completes a position whose y was changed.
  void Refresh(OdePosition& at) const {
    at.slope.resize(at.y.size());
    step_.slope()(at.t, at.y.data(), at.slope.data());
    if (!flat::AllFinite(at.y) ||
        !flat::AllFinite(at.slope.data(), settings_.first_derivative))
      FailNotFinite(at.t);
    for (size_t i = 0; i < at.y.size(); ++i) {
      if (at.y[i] == 0) continue;
      at.history.peaks[i] = std::max(at.history.peaks[i], std::fabs(at.y[i]));
      at.history.in_front[i] = false;
    }
  }

  // Takes one step toward `target`, and not past it. Every run shares this one
  // copy of the code, so that a recomputed step is the same to the bit.
  [[gnu::noinline]] void Advance(OdePosition& at, double target) {
    const double smallest = 16 * flat::kEpsilon * std::fabs(at.t) +
                            std::numeric_limits<double>::min();
    if (at.step_size == 0) at.step_size = FirstStepSize(at);
    for (double most_growth = 10;; most_growth = 1) {
      const bool is_last_try = at.step_size <= smallest;
      at.step_size = std::max(at.step_size, smallest);
      const double stop = at.waypoint.value_or(target);
      const bool stops =
          1.01 * at.step_size + smallest >= std::fabs(stop - at.t);
      const double end =
          stops ? stop : at.t + std::copysign(at.step_size, stop - at.t);
      const bool finite = step_.Take(at, end, /*lands=*/end == target);
      double error =
          finite ? scale_.Judge(step_, at.history, at.interval) : flat::kHuge;
      // No shorter step can be represented, so a somewhat larger error must do.
      if (is_last_try && error < 1e3 &&
          (tolerance_.is_scale_free || step_.has_singular()))
        error = std::min(error, 1.0);
      if (error > 1) {
        if (is_last_try) FailUnderflow(at.t, finite);
        if (finite) scale_.Reject(step_, at.history);
      } else if (const std::optional<double> miss =
                     scan_.Find(step_, scale_.allowed())) {
        at.waypoint = miss;
        at.step_size = std::fabs(*miss - at.t);
        continue;
      } else if (!FindJumps(at) && !is_last_try) {
        error = flat::kHuge;
      }
      const double next_size =
          step_.length() *
          std::clamp(0.9 * std::pow(std::max(error, 1e-10), -0.2), 0.2,
                     most_growth);
      if (error > 1) {
        at.step_size = next_size;
        continue;
      }
      // A step that was cut short says little about the next.
      at.step_size = stops ? std::max(at.step_size, next_size) : next_size;
      if (stops) at.waypoint.reset();
      scale_.Accept(step_, at.history);
      at.t = end;
      at.y = step_.y1();
      at.slope = step_.slope1();
      if (end != target && ++at.steps >= settings_.max_steps)
        FailTooManySteps(end, target);
      return;
    }
  }

  // The last step, and the jumps within it.
  const DormandPrince& step() const { return step_; }
  const std::vector<Jump>& jumps() const { return jumps_; }

 private:
  // Sets jumps_, and gives whether the step is short enough to pin their times.
  bool FindJumps(const OdePosition& at) {
    const auto [earliest, latest] =
        std::minmax(settings_.first_time, settings_.last_time);
    const auto finder = [&, from = earliest, to = latest] {
      return JumpFinder(step_, at.history, settings_.num_watched, tolerance_,
                        from, to);
    };
    jumps_ = finder().Find(scale_.allowed());
    // A step that is recomputed is searched again only if it had a jump.
    const std::pair ends(step_.t0(), step_.t1());
    const double reach = std::fabs(step_.t1() - settings_.first_time);
    if (jumps_.empty() && settings_.finds_slight_jumps &&
        (reach > searched_ || slight_steps_.contains(ends))) {
      jumps_ = finder().FindSlight(scale_.allowed(), at.interval);
      if (jumps_.empty()) {
        searched_ = reach;
      } else {
        slight_steps_.insert(ends);
      }
    }
    return jumps_.empty() || step_.length() <= tolerance_.usual * at.interval;
  }

  // The time in which the state changes by a hundredth, if that means anything.
  static double FirstStepSize(const OdePosition& at) {
    const double longest = 1e-3 * at.interval;
    if (!flat::AllFinite(at.slope)) return longest;
    const double size = flat::MaxNorm(at.y);
    const double speed = flat::MaxNorm(at.slope);
    if (speed * longest <= 0.01 * size || size == 0) return longest;
    return std::max(0.01 * size / speed, 1e-9 * longest);
  }

  [[noreturn]] void FailNotFinite(double t) const {
    ThrowError(ErrorCode::kFailedPrecondition, kName, settings_.what,
               " or its slope is NaN or infinite at t = ", t);
  }

  [[noreturn]] void FailUnderflow(double t, bool finite) const {
    if (!finite) FailNotFinite(t);
    ThrowError(ErrorCode::kFailedPrecondition, kName, "the step size for ",
               settings_.what, " underflowed at t = ", t,
               ". It may blow up there, or the tolerances may be finer than "
               "rounding allows");
  }

  [[noreturn]] void FailTooManySteps(double t, double target) const {
    ThrowError(ErrorCode::kResourceExhausted, kName, settings_.what, " took ",
               settings_.max_steps, " steps and reached only t = ", t,
               " on the way to ", target,
               ". Raise max_steps or the tolerances, or give an "
               "absolute_tolerance; the equations may be stiff");
  }

  const Tolerance& tolerance_;
  Settings settings_;
  DormandPrince step_;
  ErrorScale scale_;
  PulseScan scan_;
  std::vector<Jump> jumps_;
  // How far from the first time slight jumps have been looked for, and the ends
  // of the steps that had one.
  double searched_ = 0;
  std::set<std::pair<double, double>> slight_steps_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_ODE_STEPPER_H_
