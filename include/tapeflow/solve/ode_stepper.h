// Chooses the steps of Integrate, and the method of each.

#ifndef TAPEFLOW_SOLVE_ODE_STEPPER_H_
#define TAPEFLOW_SOLVE_ODE_STEPPER_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/cusp_finder.h"
#include "tapeflow/solve/dormand_prince.h"
#include "tapeflow/solve/error_scale.h"
#include "tapeflow/solve/jump_finder.h"
#include "tapeflow/solve/method_choice.h"
#include "tapeflow/solve/ode_position.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/pulse_scan.h"
#include "tapeflow/solve/radau.h"
#include "tapeflow/solve/slope_jacobian.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

class OdeStepper {
 public:
  static constexpr const char* kName = "Integrate";

  struct Settings {
    const char* what;  // It is named in errors.
    Numbers absolute;  // A tolerance for each element.
    BlockLayout layout;
    int order;                    // Of the highest derivative in the state.
    size_t first_derivative = 0;  // The elements before it are values.
    size_t num_watched = 0;       // Jumps are found in so many first elements.
    OdeSlope watched_slope = {};  // It gives at least those.
    OdeSlope values_slope = {};   // If given, that of the first block alone.
    bool finds_slight_jumps = false;
    int burst_order = 0;  // Of the derivative that must last through bursts.
    // A further error of an implicit step, in units of what is allowed.
    std::function<double(const Interpolant&, const RadauMemory&,
                         const Numbers& errors)>
        further_error = {};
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
        scale_(tolerance, std::move(settings_.absolute),
               settings_.layout.block_size),
        scan_(settings_.first_time, settings_.last_time, settings_.scan_points),
        finder_(step_, settings_.num_watched, settings_.watched_slope,
                tolerance, settings_.first_time, settings_.last_time),
        threshold_(MethodChoice::Threshold(tolerance.relative)) {}
  OdeStepper(const OdeStepper&) = delete;
  OdeStepper& operator=(const OdeStepper&) = delete;

  OdePosition Start(double t, Numbers y) const {
    OdePosition at(t, std::move(y));
    Refresh(at);
    return at;
  }

  // Completes a position whose y was changed.
  void Refresh(OdePosition& at) const {
    if (!at.history.is_in_burst()) {
      at.history.longest_implicit_step = at.history.swell = 0;
      at.history.tightening = 1;
    }
    at.slope.resize(at.y.size());
    step_.slope()(at.t, at.y.data(), at.slope.data());
    if (!flat::AllFinite(at.y) ||
        !flat::AllFinite(at.slope.data(), settings_.first_derivative))
      FailNotFinite(at.origin + at.t);
    for (size_t i = 0; i < at.y.size(); ++i) {
      if (at.y[i] == 0) continue;
      at.history.peaks[i] = std::max(at.history.peaks[i], std::fabs(at.y[i]));
      at.history.in_front[i] = 0;
    }
  }

  // Takes one step toward `target`, and not past it. Every run shares this one
  // copy of the code, so that a recomputed step is the same to the bit.
  [[gnu::noinline]] void Advance(OdePosition& at, double target) {
    const double smallest = 16 * flat::kEpsilon * std::fabs(at.t) +
                            std::numeric_limits<double>::min();
    if (at.step_size == 0) at.step_size = FirstStepSize(at);
    for (double rejected = 0;;) {
      const bool is_last_try = at.step_size <= smallest;
      at.step_size = std::max(at.step_size, smallest);
      const double stop = at.waypoint.value_or(target);
      const double left = std::fabs(stop - at.t);
      const bool is_implicit = at.choice.is_implicit();
      const bool stops =
          (is_implicit && rejected == 0 ? 1.1 : 1.01) * at.step_size +
              smallest >=
          left;
      const double end =
          stops ? stop : at.t + std::copysign(at.step_size, stop - at.t);
      has_interpolant_ = false;
      double error = is_implicit ? TryImplicit(at, end, rejected)
                                 : TryExplicit(at, end, target, is_last_try);
      if (error <= 1) {
        if (const std::optional<double> miss = FindPulse(at)) {
          at.waypoint = miss;
          at.step_size = std::fabs(*miss - at.t);
          continue;
        }
        const bool passes_cusps = PassesCusps(at);
        if (!(FindJumps(at) && passes_cusps) && !is_last_try)
          error = flat::kHuge;
      }
      const double next_size =
          step_.length() *
          (is_implicit
               ? ImplicitGrowth(at, error, rejected)
               : std::clamp(0.9 * std::pow(std::max(error, 1e-10), -0.2), 0.2,
                            rejected > 0 ? 1 : 10.0));
      if (is_implicit) NoteImplicit(at, error, next_size, is_last_try);
      if (error > 1) {
        // A step that was stretched to its stop must not be tried for ever.
        at.step_size = std::min(next_size, 0.99 * at.step_size);
        rejected = error;
        continue;
      }
      // A step that was cut short says little about the next.
      at.step_size = stops ? std::max(at.step_size, next_size) : next_size;
      if (stops) at.waypoint.reset();
      scale_.Accept(step_, at.history);
      scale_.FollowBurst(step_, settings_.burst_order, at.history);
      at.t = end;
      at.y = step_.y1();
      at.slope = step_.slope1();
      if (!is_implicit && at.history.acceptances % MethodChoice::kPeriod == 0)
        NoteExplicit(at, target);
      if (end != target && ++at.steps >= settings_.max_steps)
        FailTooManySteps(at.origin + end, at.origin + target);
      return;
    }
  }

  // The last step, its tolerance, and the jumps and the solution within it.
  const OdeStep& step() const { return step_; }
  const Numbers& allowed() const { return scale_.allowed(); }
  const std::vector<Jump>& jumps() const { return jumps_; }
  const Interpolant& interpolant() {
    if (std::exchange(has_interpolant_, true)) return interpolant_;
    interpolant_.t0 = step_.t0();
    interpolant_.t1 = step_.t1();
    if (step_.is_implicit()) {
      interpolant_.elements = radau_->terms();
    } else {
      interpolant_.elements.resize(step_.size());
      DormandPrince::Interpolate(step_, interpolant_.elements.data());
    }
    return interpolant_;
  }

  // It is 0 after an explicit step.
  double fastest_rate() const {
    return step_.is_implicit() ? radau_->fastest_rate() : 0;
  }

  PulseScan& scan() { return scan_; }

 private:
  // These two give the step's error, in units of what is allowed. `rejected` is
  // that of the try before, or 0 if this is the first.
  double TryExplicit(OdePosition& at, double end, double target,
                     bool is_last_try) {
    const bool finite =
        DormandPrince::Take(at, end, /*lands=*/end == target, step_);
    const double error =
        finite ? scale_.Judge(step_, at.history, at.interval) : flat::kHuge;
    if (error <= 1) return error;
    if (!is_last_try) {
      if (finite) scale_.Reject(step_, at.history);
      return error;
    }
    // No shorter step can be represented, so a somewhat larger error must do.
    if (error < 1e3 && (tolerance_.is_scale_free || step_.has_singular()))
      return 1;
    if (finite) CheckLoss(CuspsOf(at).FindBeside(), at);
    FailUnderflow(at.origin + at.t, finite);
  }

  double TryImplicit(OdePosition& at, double end, double rejected) {
    if (!radau_) {
      radau_.emplace(step_, settings_.layout, settings_.order, tolerance_,
                     settings_.values_slope);
    }
    if (!radau_->Take(at, end, scale_, at.history, at.radau))
      return flat::kHuge;
    const double error =
        scale_.Judge(step_, at.history, at.interval, at.radau.rounding.data());
    // A small error that a shorter step does not lessen is that of the step
    // before, in a fast mode. This one damps it.
    if (error > 1 && error < 10 && error > 0.7 * rejected && rejected > 0)
      return 1;
    if (error > 1) {
      Radau::Reject(at.radau);
      scale_.Reject(step_, at.history, at.radau.slope_rounding.data());
    }
    return error > 1 || !settings_.further_error
               ? error
               : std::max(error, FurtherError(at.radau, error));
  }

  // `error` is that of the step in the usual sense.
  double FurtherError(RadauMemory& memory, double error) {
    // Explicit steps would do no better than short implicit ones, and the first
    // of those must damp the ripple that the explicit ones leave.
    const double excess =
        step_.length() * fastest_rate() / (memory.acceptances < 10 ? 30 : 4);
    // While it is the lesser error, a look now and then will do.
    if (excess < 1 ||
        (memory.further_ratio < 0.5 && memory.acceptances % 4 != 0))
      return 0;
    const double further =
        settings_.further_error(interpolant(), memory, step_.errors());
    // It vanishes abruptly below rounding, which is no reason to leap ahead.
    if (further == 0) return std::min(0.3, error * memory.further_ratio);
    memory.further_ratio = further / std::max(error, 1e-12);
    return std::min(further, std::pow(excess, 4));
  }

  double ImplicitGrowth(const OdePosition& at, double error,
                        double rejected) const {
    // A fast transient has one error in all steps that are longer than it.
    if (rejected > 0 && error > std::max(1.0, rejected / 2))
      return at.radau.further_ratio > 1 ? 0.3 : 0.05;
    if (error == flat::kHuge) return 0.3;
    const auto root = [](double x) { return std::sqrt(std::sqrt(x)); };
    double growth = 0.9 / root(std::max(error, 1e-10));
    // Gustafsson's rule expects a trend in the error to go on.
    if (error <= 1 && at.radau.last_step != 0 && at.radau.last_error > 0.1) {
      growth *=
          std::clamp(step_.length() / std::fabs(at.radau.last_step) *
                         root(at.radau.last_error / std::max(error, 0.01)),
                     0.5, 1.0);
    }
    growth = std::clamp(growth, 0.2,
                        rejected > 0 || radau_->was_laborious() ? 1 : 8.0);
    // An equal step can use the same factors.
    return growth > 1 && growth < 1.05 ? 1 : growth;
  }

  // The explicit method takes over where steps get short. So it is the one to
  // meet jumps and singular points, and to say why a step cannot be taken.
  void NoteImplicit(OdePosition& at, double error, double next_size,
                    bool is_last_try) {
    const bool is_accepted = error <= 1;
    if (is_accepted) radau_->Accept(error, at.radau);
    at.choice.NoteImplicit(
        fastest_rate(), is_accepted ? step_.length() : next_size, is_accepted);
    // Newton's method may have failed for an entry that was zero at first.
    if (at.choice.is_implicit() && !is_accepted &&
        (is_last_try ||
         (error == flat::kHuge && !at.radau.jacobian.band.Holds(FindBand(at)))))
      at.choice.GiveUp();
    if (!at.choice.is_implicit()) at.radau = {};
  }

  void NoteExplicit(OdePosition& at, double target) {
    const BlockLayout& layout = settings_.layout;
    const double h = step_.length();
    const MethodChoice::Outlook outlook = {
        .to_target = std::fabs(target - at.t) / h,
        .to_end = std::fabs(settings_.last_time - at.origin - at.t) / h,
        .allowed = static_cast<double>(settings_.max_steps - at.steps)};
    const double stiffness = DormandPrince::Stiffness(
        step_, scale_.allowed(), layout.num_blocks * layout.block_size);
    if (!at.choice.NoteExplicit(h, stiffness > threshold_, outlook)) return;
    const Band band = FindBand(at);
    if (at.choice.Switch(band, layout.num_blocks, outlook))
      at.radau.jacobian.band = band;
  }

  Band FindBand(const OdePosition& at) const {
    const BlockLayout& layout = settings_.layout;
    if (layout.block_size <= 4) return Band::Dense(layout.block_size);
    SlopeJacobian differences(step_, layout, tolerance_);
    JacobianPoint point;
    differences.Choose(at.t, at.y.data(), step_.y0().data(), at.history, point);
    return differences.FindBand(point);
  }

  std::optional<double> FindPulse(const OdePosition& at) {
    const std::optional<double> miss =
        scan_.Find(at.origin + step_.t0(), at.origin + step_.t1(),
                   [&](std::span<const double> times) {
                     return Agrees(times, at.origin);
                   });
    return miss ? std::optional(*miss - at.origin) : std::nullopt;
  }

  // Whether f is the slope of the interpolant at the times. That is less
  // accurate than the step, and its slope still less. Their defects are judged
  // as one weighted sum, in which their smooth part mostly cancels, and a pulse
  // over any run of the times does not.
  bool Agrees(std::span<const double> times, double origin) {
    constexpr std::array<double, PulseScan::kBatch> kWeights = {2.2, -4.4, 3.3,
                                                                -2.3};
    const Interpolant& curve = interpolant();
    const size_t size = step_.size();
    const double h = step_.t1() - step_.t0();
    scanned_.assign(3 * size, 0);
    double* const slope = scanned_.data() + size;
    double* const defect = slope + size;
    for (size_t k = 0; k < times.size(); ++k) {
      const double t = times[k] - origin;
      const double s = curve.FractionAt(t);
      curve.Evaluate(s, scanned_.data());
      step_.slope()(t, scanned_.data(), slope);
      const double weight = times.size() == 1 ? 1 : kWeights[k];
      for (size_t i = 0; i < size; ++i)
        defect[i] += weight * (h * slope[i] - curve.elements[i].RateAt(s));
    }
    const auto is_within = [&](double factor) {
      for (size_t i = 0; i < size; ++i) {
        if (!ieee::IsFinite(defect[i]) ||
            std::fabs(defect[i]) > factor * scale_.allowed()[i])
          return false;
      }
      return true;
    };
    if (!step_.is_implicit()) return is_within(50);
    radau_->Damp(defect);
    return is_within(5 * step_.length());
  }

  // Whether the step is short enough for any cusp in it, or as short as helps.
  // It throws if none would be.
  bool PassesCusps(const OdePosition& at) const {
    const double relative = std::max(tolerance_.relative, tolerance_.usual);
    if (step_.is_implicit() || settings_.first_derivative == step_.size() ||
        step_.length() > 1e3 * relative * at.interval)
      return true;
    const CuspLoss loss = CuspsOf(at).Find();
    CheckLoss(loss, at);
    return loss.now <= 30 * relative;
  }

  CuspFinder CuspsOf(const OdePosition& at) const {
    return {step_, at, tolerance_, settings_.first_time, settings_.last_time};
  }

  // Sets jumps_, and gives whether the step is short enough to pin their times.
  bool FindJumps(const OdePosition& at) {
    if (settings_.num_watched == 0) return true;
    const bool is_implicit = step_.is_implicit();
    finder_.Begin(at.history, at.radau.slope_rounding);
    jumps_.clear();
    if (!is_implicit) jumps_ = finder_.Find(scale_.allowed());
    // A step that is recomputed is searched again only if it had a jump.
    const std::pair ends(step_.t0(), step_.t1());
    const double reach = std::fabs(step_.t1() - settings_.first_time);
    if (jumps_.empty() && (is_implicit || settings_.finds_slight_jumps) &&
        (reach > searched_ || slight_steps_.contains(ends))) {
      jumps_ = finder_.FindSlight(scale_.allowed(), at.interval);
      if (jumps_.empty()) {
        searched_ = reach;
      } else {
        slight_steps_.insert(ends);
      }
    }
    return jumps_.empty() ||
           (!is_implicit && step_.length() <= tolerance_.usual * at.interval);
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
               "rounding allows. If an element is near zero there, give an "
               "absolute_tolerance");
  }

  void CheckLoss(const CuspLoss& loss, const OdePosition& at) const {
    const double relative = std::max(tolerance_.relative, tolerance_.usual);
    if (loss.least <= std::min(1e3 * relative, 1e-2)) return;
    ThrowError(
        ErrorCode::kFailedPrecondition, kName, settings_.what,
        " has an infinite slope near t = ", at.origin + at.t,
        ", and too much of its change lies within the rounding of that "
        "time. The function has a cusp there, as (t - lag)^a has for a "
        "small a. Smooth the cusp, or count the time from it, so that it "
        "does not move");
  }

  [[noreturn]] void FailTooManySteps(double t, double target) const {
    ThrowError(ErrorCode::kResourceExhausted, kName, settings_.what, " took ",
               settings_.max_steps, " steps and reached only t = ", t,
               " on the way to ", target,
               ". Raise max_steps or the tolerances, or give an "
               "absolute_tolerance");
  }

  const Tolerance& tolerance_;
  Settings settings_;
  OdeStep step_;
  std::optional<Radau> radau_;  // Made when it is first needed.
  Interpolant interpolant_;
  bool has_interpolant_ = false;
  ErrorScale scale_;
  PulseScan scan_;
  Numbers scanned_;  // A state, its slope and a defect.
  JumpFinder finder_;
  double threshold_;
  std::vector<Jump> jumps_;
  // How far from the first time slight jumps have been looked for, and the ends
  // of the steps that had one.
  double searched_ = 0;
  std::set<std::pair<double, double>> slight_steps_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_ODE_STEPPER_H_
