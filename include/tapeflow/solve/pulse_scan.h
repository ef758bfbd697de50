// Steps grow long where nothing changes, and their stages can all miss a pulse
// in f. This checks a step at the times of a fine grid: there f must agree with
// the slope of the interpolant. That finds a pulse in t and one in y alike.

#ifndef TAPEFLOW_SOLVE_PULSE_SCAN_H_
#define TAPEFLOW_SOLVE_PULSE_SCAN_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "tapeflow/base/float_class.h"
#include "tapeflow/solve/dormand_prince.h"
#include "tapeflow/solve/problem.h"

namespace tapeflow::internal {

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

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_PULSE_SCAN_H_
