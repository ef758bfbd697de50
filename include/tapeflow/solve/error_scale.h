// How much error a step of Integrate may make in each element.
//
// No absolute tolerance suits every scale, so by default the error is relative
// to the element itself, however small that gets. Three things cannot meet such
// a demand, and each has an allowance: the rounding noise of f, a jump that
// meets an element at zero, and the tail of a front that spreads into zeros.

#ifndef TAPEFLOW_SOLVE_ERROR_SCALE_H_
#define TAPEFLOW_SOLVE_ERROR_SCALE_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

// What the steps so far have shown of the elements.
struct ScaleHistory {
  static constexpr double kBurst = 3;

  bool is_in_burst() const { return swell > kBurst; }

  Numbers peaks = {};  // The largest magnitudes.
  // The rounding noise of each slope. Empty until noise has limited a step.
  Numbers noise = {};
  // Whether an element has only ever been zero, or grown as a high power of the
  // time since `birth`.
  std::vector<char> in_front = {};
  double birth = 0;
  int64_t acceptances = 0;
  int64_t rejections = 0;
  // If it is not empty, a size below which each element need not be resolved.
  // Accepted steps raise it to a part of the element.
  Numbers floors = {};
  // It multiplies the relative tolerance.
  double tightening = 1;
  // Since the state was last changed outside a burst.
  double longest_implicit_step = 0;
  // The speed of the values, in their peaks per that step.
  double swell = 0;
  double largest_swell = 0;
};

class ErrorScale {
 public:
  // There is an absolute tolerance for each element. Those of one block are of
  // one order of derivative.
  ErrorScale(const Tolerance& tolerance, Numbers absolute, size_t block_size)
      : tolerance_(tolerance),
        absolute_(std::move(absolute)),
        block_size_(block_size),
        allowed_(absolute_.size()),
        leeway_(ImplicitLeeway(tolerance)) {}

  // An implicit step estimates the error of its cubic, which is of order 4 in
  // the step's length. That of its end is of order 6, and smaller by this.
  static double ImplicitLeeway(const Tolerance& tolerance) {
    if (tolerance.relative == 0) return 1;
    return std::clamp(0.1 / std::cbrt(tolerance.relative), 1.0, 30.0);
  }
  double ImplicitTolerance(const ScaleHistory& history) const {
    return leeway_ * tolerance_.relative * history.tightening;
  }

  // Roughly what an implicit step will be allowed, less half of the `relative`
  // part, which depends on its end.
  void NewtonUnits(const OdeStep& step, const ScaleHistory& history,
                   double relative, Numbers& units) const {
    for (size_t first = 0; first < step.size(); first += block_size_) {
      const size_t last = std::min(first + block_size_, step.size());
      const double front_scale = FrontScale(step, history, first, last);
      for (size_t i = first; i < last; ++i) {
        const double size = history.in_front[i] != 0 && front_scale > 0
                                ? front_scale
                                : std::fabs(step.y0()[i]);
        units[i] = leeway_ * absolute_[i] + relative * size / 2;
      }
    }
  }

  // The error that each element was allowed in the last step that was judged.
  const Numbers& allowed() const { return allowed_; }

  // The largest error of a finite step, in units of what is allowed. `interval`
  // is the time between the two requested times that it lies between. An
  // implicit step gives how far `rounding` moves each element.
  double Judge(const OdeStep& step, const ScaleHistory& history,
               double interval, const double* rounding = nullptr) {
    const double h = step.length();
    const double relative = tolerance_.relative * history.tightening;
    const double age = std::fabs(step.t1() - history.birth);
    const bool is_young = tolerance_.is_scale_free && !step.is_implicit() &&
                          !tolerance_.is_float() && age <= 1e-5 * interval;
    double largest = 0;
    is_forced_ = false;
    for (size_t first = 0; first < step.size(); first += block_size_) {
      const size_t last = std::min(first + block_size_, step.size());
      const double front_scale = FrontScale(step, history, first, last);
      for (size_t i = first; i < last; ++i) {
        const double size =
            std::max({std::fabs(step.y0()[i]), std::fabs(step.y1()[i]),
                      step.IsSingular(i) ? history.peaks[i] : 0,
                      history.floors.empty() ? 0 : history.floors[i]});
        double& allowed = allowed_[i];
        allowed = absolute_[i] + relative * size;
        const double error = Error(step, i, interval);
        if (rounding != nullptr) {
          allowed = leeway_ * allowed + rounding[i];
        } else if (!history.noise.empty()) {
          allowed += kNoiseFactor * h * history.noise[i];
        }
        // The times of the stages are rounded, which counts while an element
        // has only just left zero. One that races toward a pole is far faster.
        if (is_young && std::fabs(step.slope0()[i]) * age <= 1e4 * size)
          allowed += flat::kEpsilon * std::fabs(step.t0()) * step.SlopeRange(i);
        if (history.in_front[i] != 0 && tolerance_.is_scale_free)
          allowed = std::max(allowed, ForGrowth(step, history, i, size,
                                                front_scale, interval));
        if (error > allowed && !step.is_implicit() &&
            MayForce(step, history, interval, i)) {
          allowed = 2 * error;
          is_forced_ = true;
        }
        const double ratio = error / allowed;
        if (!ieee::IsFinite(ratio)) return flat::kHuge;
        largest = std::max(largest, ratio);
      }
    }
    return largest;
  }

  void Accept(const OdeStep& step, ScaleHistory& history) const {
    bool has_front = false;
    for (size_t i = 0; i < step.size(); ++i)
      has_front |= history.in_front[i] != 0 && step.y0()[i] != 0;
    if (is_forced_ && !has_front) history.birth = step.t0();
    for (size_t i = 0; i < step.size(); ++i) {
      history.peaks[i] = std::max(history.peaks[i], std::fabs(step.y1()[i]));
      // Powers up to the fourth are integrated exactly.
      if (history.in_front[i] != 0 && step.y1()[i] != 0)
        history.in_front[i] = Power(step, history, i) > 4.5 ? 1 : 0;
    }
    for (size_t i = 0; i < history.floors.size(); ++i)
      history.floors[i] =
          std::max(history.floors[i], 0.03 * std::fabs(step.y1()[i]));
    if (++history.acceptances % 8 != 0 || history.noise.empty()) return;
    bool matters = false;
    for (size_t i = 0; i < step.size(); ++i)
      matters |= 1e4 * step.length() * history.noise[i] > allowed_[i];
    if (!matters) return;
    // The noise fades with the terms that make it. A sudden drop only means
    // that the last digits of a term no longer change.
    const Numbers noise = MeasureNoise(step, 1.0 / 64);
    for (size_t i = 0; i < step.size(); ++i) {
      if (noise[i] > 1e-6 * history.noise[i])
        history.noise[i] = std::min(history.noise[i], 4 * noise[i]);
    }
  }

  // Now and then, looks whether noise is why the last step failed. An
  // implicit step has already allowed for the noise that is `known`.
  void Reject(const OdeStep& step, ScaleHistory& history,
              const double* known = nullptr) const {
    if (!tolerance_.is_scale_free || ++history.rejections % 4 != 0) return;
    const Numbers noise = MeasureNoise(step, 1e-3);
    for (size_t i = 0; i < step.size(); ++i) {
      const double error = step.Error(i);
      if (error <= allowed_[i] / (8 * kJumpFactor) ||
          error > 4 * kNoiseFactor * step.length() * noise[i] ||
          (known != nullptr && noise[i] <= 4 * known[i]))
        continue;
      history.noise.resize(step.size());
      history.noise[i] = std::max(history.noise[i], noise[i]);
    }
  }

  // Measures the swell, and tightens the tolerance for the derivatives of this
  // order. See burst_check.h.
  void FollowBurst(const OdeStep& step, int order,
                   ScaleHistory& history) const {
    double& longest = history.longest_implicit_step;
    if (step.is_implicit()) longest = std::max(longest, step.length());
    if (longest == 0) return;
    double speed = 0;
    for (size_t i = 0; i < block_size_; ++i) {
      if (history.peaks[i] > 0)
        speed = std::max(speed, std::fabs(step.slope1()[i]) / history.peaks[i]);
    }
    history.swell = speed * longest;
    history.largest_swell = std::max(history.largest_swell, history.swell);
    if (order == 0) return;
    history.tightening = history.swell <= 1
                             ? 1
                             : std::max(LeastTightening(tolerance_),
                                        std::pow(history.swell, -order));
  }

  // A tolerance must stay well above rounding.
  static double LeastTightening(const Tolerance& tolerance) {
    return std::clamp(4e3 * tolerance.epsilon /
                          std::max(tolerance.relative, tolerance.epsilon),
                      1e-4, 1.0);
  }

 private:
  static constexpr double kNoiseFactor = 16;
  static constexpr double kJumpFactor = 20;

  // Across a jump the estimate can be a hundredth of the true error. Stiffness
  // also makes steps rough, but not so short.
  double Error(const OdeStep& step, size_t i, double interval) const {
    const bool may_jump = tolerance_.is_scale_free && !step.is_implicit() &&
                          step.length() <= 1e3 * tolerance_.usual * interval &&
                          step.IsRough(i);
    return step.Error(i) * (may_jump ? kJumpFactor : 1);
  }

  // The p for which the element grows as (t - birth)^p at the end of the step.
  static double Power(const OdeStep& step, const ScaleHistory& history,
                      size_t i) {
    if (step.y1()[i] == 0) return 0;
    return (step.t1() - history.birth) * (step.slope1()[i] / step.y1()[i]);
  }

  // The error allowed in an element of this size that has grown from zero. It
  // will be far larger by the time that it is wanted.
  double ForGrowth(const OdeStep& step, const ScaleHistory& history, size_t i,
                   double size, double front_scale, double interval) const {
    if (front_scale == 0 && size == 0) return 0;
    const double power = Power(step, history, i);
    double soon = 0;
    if (power > 4.5) {
      const double age = std::fabs(step.t1() - history.birth);
      // The first term of its Taylor series has a whole power. If the others
      // move that by d, it goes on growing until it is about 1/d times as old.
      const double drift = std::fabs(power - std::floor(power + 0.5));
      const double ahead =
          std::min(0.1 * interval / age, 1 / std::clamp(drift, 1e-3, 0.1));
      soon = size * (ahead > 10 ? ahead * ahead
                                : std::min(100.0, 0.1 * interval / age));
    }
    if (front_scale > soon) {
      // What grows as the power p will soon be 1.5^p times as large.
      soon = std::max(soon,
                      power > 500 || size == 0
                          ? front_scale
                          : std::min(front_scale, size * std::pow(1.5, power)));
    }
    return tolerance_.relative * soon;
  }

  // The largest magnitude in a block, if a front is spreading in it, or else 0.
  double FrontScale(const OdeStep& step, const ScaleHistory& history,
                    size_t first, size_t last) const {
    if (!tolerance_.is_scale_free) return 0;
    size_t before = 0;
    size_t now = 0;
    for (size_t i = first; i < last; ++i) {
      if (history.in_front[i] == 0) continue;
      before += step.y0()[i] != 0 ? 1 : 0;
      now += step.y1()[i] != 0 ? 1 : 0;
    }
    if (before < 2 || now < 4) return 0;
    return flat::MaxNorm(history.peaks.data() + first, last - first);
  }

  // Whether to accept a step despite its error. Where a slope sets in on an
  // element near zero, the relative error is the same for any step. So a
  // negligibly short one will do, unless the element is racing toward a pole.
  bool MayForce(const OdeStep& step, const ScaleHistory& history,
                double interval, size_t i) const {
    const double finest =
        std::min(64 * flat::kEpsilon * std::fabs(step.t0()), 1e-4 * interval);
    if (!tolerance_.is_scale_free) return false;
    // A derivative may die out within an instant, as when a tank runs dry, and
    // others may set in during that instant.
    if (step.length() <= finest && step.IsDerivative(i) &&
        !step.IsSingular(i)) {
      const double y = step.y0()[i];
      const double change = (step.t1() - step.t0()) * step.slope1()[i];
      const bool dies = y != 0 && (y > 0 ? change : -change) <= 0 &&
                        std::fabs(step.y1()[i]) <= 2 * std::fabs(y);
      if (dies || step.SlopeRange(i) * interval <= flat::MaxNorm(history.peaks))
        return true;
    }
    return step.length() <=
               std::max(0.01 * tolerance_.relative * interval, finest) &&
           std::fabs(step.slope0()[i]) * interval <= 1e5 * history.peaks[i] &&
           (!step.IsSingular(i) || history.peaks[i] == 0);
  }

  // Over points so close that f is a polynomial on them, a sixth difference
  // leaves only the noise (Moré and Wild, 2011). They are `spacing` of the step
  // apart, and also differ in the last digits of every element. A jump can
  // spoil only one of the two sets.
  Numbers MeasureNoise(const OdeStep& step, double spacing) const {
    constexpr std::array<double, 7> kDifference = {1, -6, 15, -20, 15, -6, 1};
    const size_t n = step.size();
    const double h = step.t1() - step.t0();
    const double digits = 3.7 * tolerance_.epsilon;
    const double dt =
        std::copysign(std::clamp(digits * std::fabs(step.t0()),
                                 spacing * step.length(), step.length() / 16),
                      h);
    Numbers noise(n, flat::kHuge);
    Numbers y(n);
    Numbers slope(n);
    for (size_t set = 0; set < 2; ++set) {
      Numbers sum(n);
      for (size_t k = 0; k < kDifference.size(); ++k) {
        const auto place = static_cast<double>(7 * set + k + 1);
        const double shift = digits * (set == 0 ? place + 7 : -place);
        for (size_t i = 0; i < n; ++i) {
          y[i] = step.y0()[i] + (shift * flat::Irregular(i) * step.y0()[i] +
                                 place * spacing * h * step.slope0()[i]);
        }
        step.slope()(step.t0() + place * dt, y.data(), slope.data());
        flat::AddMultiple(kDifference[k] / 30, slope, sum);
      }
      for (size_t i = 0; i < n; ++i)
        noise[i] =
            ieee::IsFinite(sum[i]) ? std::min(noise[i], std::fabs(sum[i])) : 0;
    }
    return noise;
  }

  const Tolerance& tolerance_;
  Numbers absolute_;
  size_t block_size_;
  Numbers allowed_;
  double leeway_;
  bool is_forced_ = false;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_ERROR_SCALE_H_
