// Finds the first event within a step, by bisection along its interpolant.
//
// A function may cross zero and come back between any two samples. So wherever
// it bends by more than its distance from zero, the samples are refined too.

#ifndef TAPEFLOW_SOLVE_EVENT_FINDER_H_
#define TAPEFLOW_SOLVE_EVENT_FINDER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/solver_verbs.h"

namespace tapeflow::internal {

inline constexpr const char* kEventsName = "IntegrateWithEvents";

// On which side of zero an event's function is.
struct EventSide {
  enum class Change : uint8_t { kNone, kFires, kSinks };

  static int SignOf(double g) { return g > 0 ? 1 : g < 0 ? -1 : 0; }

  // At the first time. A function that is zero there fires if it leaves in the
  // event's direction.
  static EventSide AtStart(double g, int direction) {
    if (g != 0) return {.sign = SignOf(g)};
    return {.sign = -direction, .must_leave_zero = true};
  }

  // Moves on to the function's next value. It is left as it was unless that
  // gives kNone.
  Change Follow(double g, int direction) {
    if (sign == 0) {
      if (std::fabs(g) <= rounding) return Change::kNone;
      if (SignOf(g) == barred) return Change::kSinks;
    } else if (direction != sign && SignOf(g) != sign &&
               (g != 0 || !must_leave_zero)) {
      return Change::kFires;
    }
    if (g != 0) *this = {.sign = SignOf(g)};
    return Change::kNone;
  }

  int sign = 0;  // It is 0 while the function is within `rounding` of zero.
  double rounding = 0;
  // The side that a reset has turned it back from, and that it must not reach
  // without first leaving to the other.
  int barred = 0;
  bool must_leave_zero = false;
};

class EventFinder {
 public:
  // The functions at one time.
  struct Sample {
    double t = 0;
    Numbers g = {};
  };
  // Two times that differ in their last digits. Some event fires at the second.
  struct Bracket {
    Sample before, after;
  };

  // Samples are at most `spacing` apart, unless that is 0.
  EventFinder(EventEquations& events, const std::vector<EventKind>& kinds,
              size_t size, double spacing)
      : events_(events),
        kinds_(kinds),
        spacing_(spacing),
        y_(size),
        middles_(kMaxDepth + 1) {}

  void Take(double t, const double* y, Sample& sample) const {
    sample.t = t;
    sample.g.resize(kinds_.size());
    events_.Watch(t, y, sample.g.data());
    for (size_t event = 0; event < kinds_.size(); ++event) {
      if (!ieee::IsNan(sample.g[event])) continue;
      ThrowError(ErrorCode::kFailedPrecondition, kEventsName,
                 "the function of event ", event, " is NaN at t = ", t);
    }
  }

  // The step is `curve`, and ends in exactly `y1`. This moves `sides` to its
  // end, or to the first time of the bracket.
  std::optional<Bracket> Find(const Interpolant& curve, const Numbers& y1,
                              std::vector<EventSide>& sides) {
    curve_ = &curve;
    sides_ = &sides;
    const double h = curve.t1 - curve.t0;
    const auto pieces = static_cast<int64_t>(std::max(
        4.0, spacing_ > 0 ? std::ceil(std::fabs(h) / (2 * spacing_)) : 0));
    TakeWithin(curve.t0, last_);
    for (int64_t piece = 1; piece <= pieces; ++piece) {
      std::swap(first_, last_);
      const double t = curve.t0 + h * (static_cast<double>(piece) /
                                       static_cast<double>(pieces));
      piece == pieces ? Take(curve.t1, y1.data(), last_) : TakeWithin(t, last_);
      refinements_left_ = 512;
      if (std::optional<Bracket> found = Search(first_, last_, 0)) return found;
    }
    return std::nullopt;
  }

  [[noreturn]] static void FailEndless(size_t event, double t) {
    ThrowError(ErrorCode::kFailedPrecondition, kEventsName, "event ", event,
               " happens again and again with no time between at t = ", t,
               ", as a ball's bounces do when it comes to rest. Add an event "
               "that stops or holds the state before then");
  }

 private:
  static constexpr size_t kMaxDepth = 64;

  void TakeWithin(double t, Sample& sample) {
    curve_->Evaluate(curve_->FractionAt(t), y_.data());
    Take(t, y_.data(), sample);
  }

  std::optional<Bracket> Search(const Sample& a, const Sample& b,
                                size_t depth) {
    const double t = a.t + (b.t - a.t) / 2;
    if (t != a.t && t != b.t && depth < kMaxDepth) {
      Sample& middle = middles_[depth];
      TakeWithin(t, middle);
      if (NeedsRefining(a, middle, b)) {
        std::optional<Bracket> found = Search(a, middle, depth + 1);
        return found ? found : Search(middle, b, depth + 1);
      }
      MoveTo(middle);
    }
    for (size_t event = 0; event < kinds_.size(); ++event) {
      EventSide side = (*sides_)[event];
      const auto change = side.Follow(b.g[event], kinds_[event].direction);
      if (change == EventSide::Change::kSinks) FailEndless(event, b.t);
      if (change == EventSide::Change::kFires) return Bracket{a, b};
    }
    MoveTo(b);
    return std::nullopt;
  }

  // A function that is mere noise bends everywhere, so refinements are limited.
  bool NeedsRefining(const Sample& a, const Sample& middle, const Sample& b) {
    bool bends = false;
    for (size_t event = 0; event < kinds_.size(); ++event) {
      EventSide side = (*sides_)[event];
      const double bend =
          std::fabs(a.g[event] - 2 * middle.g[event] + b.g[event]);
      bends |=
          bend > side.rounding &&
          bend > std::min({std::fabs(a.g[event]), std::fabs(middle.g[event]),
                           std::fabs(b.g[event])});
      for (const Sample* next : {&middle, &b}) {
        if (side.Follow(next->g[event], kinds_[event].direction) !=
            EventSide::Change::kNone)
          return true;
      }
    }
    return bends && --refinements_left_ >= 0;
  }

  void MoveTo(const Sample& sample) const {
    for (size_t event = 0; event < kinds_.size(); ++event)
      (*sides_)[event].Follow(sample.g[event], kinds_[event].direction);
  }

  EventEquations& events_;
  const std::vector<EventKind>& kinds_;
  double spacing_;
  const Interpolant* curve_ = nullptr;
  std::vector<EventSide>* sides_ = nullptr;
  int refinements_left_ = 0;
  Numbers y_;
  Sample first_, last_;
  std::vector<Sample> middles_;  // For each depth of the search.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_EVENT_FINDER_H_
