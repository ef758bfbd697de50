// Steps grow long where nothing changes, and their stages can all miss a pulse
// in f. This checks a step at the times of a fine grid: there f must agree with
// the slope of the interpolant. That finds a pulse in t and one in y alike.

#ifndef TAPEFLOW_SOLVE_PULSE_SCAN_H_
#define TAPEFLOW_SOLVE_PULSE_SCAN_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>

namespace tapeflow::internal {

class PulseScan {
 public:
  static constexpr size_t kBatch = 4;

  PulseScan(double first_time, double last_time, int64_t points)
      : first_time_(first_time),
        spacing_(points > 0
                     ? (last_time - first_time) / static_cast<double>(points)
                     : 0) {}

  double spacing() const { return std::fabs(spacing_); }

  // The first time in the step from t0 to t1 for which `agrees` is false. That
  // takes a span of times, as a quick test of them all. A step that
  // is recomputed gets the same answer, at no cost.
  template <class Agrees>
  std::optional<double> Find(double t0, double t1, Agrees agrees) {
    // No two stages are more than half a step apart.
    if (spacing_ == 0 || std::fabs(t1 - t0) <= 2 * spacing())
      return std::nullopt;
    const std::pair key(t0, t1);
    if (const auto found = misses_.find(key); found != misses_.end())
      return found->second;
    const auto is_inside = [&](double t) {
      return t > std::min(t0, t1) && t < std::max(t0, t1);
    };
    const double end = Place(t1);
    for (next_ = std::max(next_, std::floor(Place(t0)) + 1); next_ < end;) {
      const double first = next_;
      std::array<double, kBatch> times = {};
      size_t count = 0;
      while (count < kBatch && next_ < end) {
        const double t = TimeAt(next_++);
        if (is_inside(t)) times[count++] = t;
      }
      if (count == 0 || agrees(std::span(times.data(), count))) continue;
      const double last = next_;
      for (next_ = first; next_ < last;) {
        double t = TimeAt(next_++);
        if (is_inside(t) && !agrees(std::span(&t, 1))) return misses_[key] = t;
      }
    }
    return std::nullopt;
  }

  // The next steps are new ones, though their times may have been checked.
  void Rewind() { next_ = 0; }

 private:
  // This offset keeps the grid off the round times at which pulses begin and
  // end.
  static constexpr double kPhase = 0.381966;

  double TimeAt(double place) const {
    return first_time_ + (place + kPhase) * spacing_;
  }
  double Place(double t) const { return (t - first_time_) / spacing_ - kPhase; }

  double first_time_;
  double spacing_;
  double next_ = 0;  // The number of the first point that is still unchecked.
  std::map<std::pair<double, double>, double> misses_;  // By the step's ends.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_PULSE_SCAN_H_
