// Integrates the values of equations with events, and notes what happens when.

#ifndef TAPEFLOW_SOLVE_EVENT_RUN_H_
#define TAPEFLOW_SOLVE_EVENT_RUN_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/event_finder.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/ode_stepper.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

// A requested time or an event, in the order of integration.
struct Milestone {
  double t;
  Numbers y;  // Before any reset.
  std::optional<size_t> event = {};
  // A point so little before the event that only f could tell them apart.
  OdePoint before = {};
  // Whether the solution crosses by so little that it might as well have
  // missed.
  bool grazes = false;
  Numbers slope_change = {};  // From `before` to the event.
  // Whether it is within a burst, and changes neither the state nor f.
  bool marks_burst = false;
};

class EventRun {
 public:
  // `stepper` is for `problem`, which is not lifted.
  EventRun(const Problem& problem, const std::vector<EventKind>& kinds,
           const Tolerance& tolerance, int64_t max_events, OdeStepper& stepper)
      : problem_(problem),
        kinds_(kinds),
        tolerance_(tolerance),
        max_events_(max_events),
        stepper_(stepper),
        finder_(*problem.events, kinds, problem.block_size,
                stepper.scan().spacing()),
        forward_(problem.times.back() >= problem.times.front() ? 1 : -1),
        last_times_(kinds.size()),
        grazes_(kinds.size()) {}

  // The milestones up to the last time, or to an event that stops.
  std::vector<Milestone> Run(const Numbers& start) && {
    OdePosition at = stepper_.Start(problem_.times[0], start);
    const Numbers g = Watch(at.t, at.y);
    for (size_t event = 0; event < kinds_.size(); ++event)
      sides_.push_back(EventSide::AtStart(g[event], kinds_[event].direction));
    for (const double time : problem_.times) {
      at.BeginInterval(time);
      while (at.t != time && !has_stopped_) Advance(at, time);
      if (has_stopped_) break;
      milestones_.push_back({time, at.y});
    }
    return std::move(milestones_);
  }

 private:
  using Bracket = EventFinder::Bracket;

  // How an event's function met zero.
  struct Arrival {
    size_t event;
    double rounding;
    double lead;  // A time in which the function moves by more than that.
    OdePoint before;
  };

  Numbers Watch(double t, const Numbers& y) const {
    EventFinder::Sample sample;
    finder_.Take(t, y.data(), sample);
    return std::move(sample.g);
  }

  // These two may look outside the step, where a function need not be finite.
  Numbers Peek(double t, const Numbers& y) const {
    Numbers g(kinds_.size());
    problem_.events->Watch(t, y.data(), g.data());
    return g;
  }
  Numbers StateAt(double t) {
    if (t == stepper_.step().t1()) return stepper_.step().y1();
    Numbers y(problem_.block_size);
    stepper_.interpolant().Evaluate(stepper_.interpolant().FractionAt(t),
                                    y.data());
    return y;
  }

  // Takes one step, or the part of it up to an event.
  void Advance(OdePosition& at, double target) {
    earlier_ = at;
    earlier_sides_ = sides_;
    std::optional<Bracket> found = Step(at, target);
    if (!found) return;
    NoteGrazing(*found, at.interval);
    if (const std::optional<double> end = ShorterStep(found->after.t)) {
      at = *earlier_;
      sides_ = earlier_sides_;
      stepper_.scan().Rewind();
      found = Step(at, *end);
    }
    if (found) Fire(*found, at);
  }

  std::optional<Bracket> Step(OdePosition& at, double target) {
    stepper_.Advance(at, target);
    return finder_.Find(stepper_.interpolant(), at.y, sides_);
  }

  // Where the last step should end instead, for an event at t. Its interpolant
  // is less accurate than itself, except near its ends. A stiff f magnifies
  // that error, so there ever shorter steps close in on the event.
  std::optional<double> ShorterStep(double t) {
    const Interpolant& curve = stepper_.interpolant();
    const double stiffness = std::fabs(t - curve.t0) * stepper_.fastest_rate();
    if (stiffness > 1) return curve.t0 + 0.99 * (t - curve.t0);
    const double fraction = curve.FractionAt(t);
    if (stiffness > 1e-3 || (fraction > 1e-3 && fraction < 1 - 1e-3)) return t;
    return std::nullopt;
  }

  // An event grazes if the parabola through three of its values turns back
  // hardly further beyond zero than the step's error. A step that is very short
  // may hold a jump of f, which would pass for a bend.
  void NoteGrazing(const Bracket& bracket, double interval) {
    const double h = stepper_.step().length();
    if (h <= std::min(1e3 * tolerance_.usual, 1e-4) * interval) return;
    const double t = bracket.after.t;
    Numbers moved = StateAt(t);
    for (size_t i = 0; i < moved.size(); ++i)
      moved[i] += flat::Irregular(i) * stepper_.allowed()[i];
    const Numbers by_error = Peek(t, moved);
    const Numbers earlier = Peek(t - h / 8, StateAt(t - h / 8));
    const Numbers later = Peek(t + h / 8, StateAt(t + h / 8));
    for (size_t event = 0; event < kinds_.size(); ++event) {
      const double g = bracket.after.g[event];
      EventSide side = sides_[event];
      if (side.Follow(g, kinds_[event].direction) != EventSide::Change::kFires)
        continue;
      const double rise = (later[event] - earlier[event]) / 2;
      const double bend = std::fabs(later[event] - 2 * g + earlier[event]);
      const double error =
          std::fabs(by_error[event] - g) + tolerance_.relative * bend;
      grazes_[event] = bend > 16 * RoundingOf(event, bracket) &&
                               rise * rise < 2 * bend * 100 * error
                           ? 1
                           : 0;
    }
  }

  // How near to zero the function can be resolved.
  static double RoundingOf(size_t event, const Bracket& bracket) {
    return 4 * std::fabs(bracket.after.g[event] - bracket.before.g[event]);
  }

  // Events that fire together happen in their order, each unless a reset before
  // it has moved its function back.
  void Fire(const Bracket& bracket, OdePosition& at) {
    at.t = bracket.after.t;
    at.y = StateAt(at.t);
    PassJump(bracket, at);
    at.waypoint.reset();
    stepper_.scan().Rewind();
    stepper_.Refresh(at);
    std::vector<Arrival> arrivals;
    for (size_t event = 0; event < kinds_.size(); ++event) {
      if (Follow(event, bracket.after.g[event]) == EventSide::Change::kFires)
        arrivals.push_back(Arrive(event, bracket, at));
    }
    const Numbers unchanged = at.y;
    for (Arrival& arrival : arrivals) {
      const size_t event = arrival.event;
      const Numbers g = Watch(at.t, at.y);
      if (Follow(event, g[event]) != EventSide::Change::kFires) continue;
      if (at.y != unchanged) arrival.before = {at.t, at.y};
      Record(arrival, at);
      has_stopped_ = kinds_[event].stops;
      if (has_stopped_) return;
      const Numbers& y = milestones_.back().y;
      problem_.events->Reset(event, at.t, y.data(), at.y.data());
      stepper_.Refresh(at);
      milestones_.back().marks_burst &= at.y == y;
      Depart(arrival, g, at, /*is_changed=*/at.y != y);
    }
  }

  // A function that is exactly zero may leave a comparison in f, such as y <=
  // c, yet to flip. If so the state moves on by its last digits, so that the
  // jump is the event's.
  void PassJump(const Bracket& bracket, OdePosition& at) {
    if (std::ranges::count(bracket.after.g, 0.0) == 0) return;
    const size_t n = at.y.size();
    Numbers slope(n);
    problem_.values.Evaluate(at.t, at.y.data(), slope.data());
    Numbers y = at.y;
    for (size_t i = 0; i < n; ++i) {
      if (slope[i] == 0) continue;
      y[i] += std::copysign(
          2 * tolerance_.epsilon * std::fabs(y[i]) + tolerance_.least,
          forward_ * slope[i]);
    }
    Numbers change(n);
    problem_.values.Evaluate(at.t, y.data(), change.data());
    flat::AddMultiple(-1, slope, change);
    if (flat::AllFinite(change) &&
        flat::MaxNorm(change) >
            std::sqrt(tolerance_.epsilon) * flat::MaxNorm(slope))
      at.y = y;
  }

  EventSide::Change Follow(size_t event, double g) {
    return sides_[event].Follow(g, kinds_[event].direction);
  }

  Arrival Arrive(size_t event, const Bracket& bracket, const OdePosition& at) {
    const double rounding = RoundingOf(event, bracket);
    for (double lead = std::max(16 * tolerance_.epsilon * std::fabs(at.t),
                                std::fabs(at.t - bracket.before.t));
         ; lead *= 2) {
      const double t = at.t - forward_ * lead;
      Numbers y = StateAt(t);
      if (lead >= 1e-4 * at.interval ||
          !(std::fabs(Peek(t, y)[event]) <= 2 * rounding))
        return {event, rounding, lead, {t, std::move(y)}};
    }
  }

  void Record(const Arrival& arrival, OdePosition& at) {
    std::optional<double>& last = last_times_[arrival.event];
    if (last && std::fabs(at.t - *last) <= 4 * arrival.lead)
      EventFinder::FailEndless(arrival.event, at.t);
    // A step far past the next event would only be scanned and dropped.
    if (last)
      at.step_size = std::min(at.step_size, 2 * std::fabs(at.t - *last));
    last = at.t;
    if (++num_events_ > max_events_) {
      ThrowError(ErrorCode::kResourceExhausted, kEventsName, "more than ",
                 max_events_, " events happened by t = ", at.t,
                 ". Raise max_events, unless they never end");
    }
    milestones_.push_back({at.t, at.y, arrival.event, arrival.before,
                           grazes_[arrival.event] != 0, at.slope});
    Numbers slope(at.y.size());
    problem_.values.Evaluate(arrival.before.t, arrival.before.y.data(),
                             slope.data());
    Milestone& milestone = milestones_.back();
    flat::AddMultiple(-1, slope, milestone.slope_change);
    milestone.marks_burst = at.history.is_in_burst();
    for (size_t i = 0; i < slope.size(); ++i) {
      milestone.marks_burst &=
          std::fabs(milestone.slope_change[i]) <= 1e-4 * std::fabs(slope[i]);
    }
  }

  // Sets the sides after a reset, before which the functions were `old`. A
  // reset that carries a function across zero fires nothing.
  void Depart(const Arrival& arrival, const Numbers& old, const OdePosition& at,
              bool is_changed) {
    const size_t event = arrival.event;
    const int beyond = -sides_[event].sign;
    const Numbers g = Watch(at.t, at.y);
    for (size_t other = 0; other < g.size(); ++other) {
      if (g[other] != old[other] || other == event)
        sides_[other] = {.sign = EventSide::SignOf(g[other])};
    }
    if (std::fabs(g[event]) > arrival.rounding) return;
    // The function either goes on through zero, or has been turned back.
    const double time =
        forward_ * arrival.lead * (tolerance_.is_float() ? 16 : 1e4);
    const auto ahead = [&](double by) {
      Numbers y = at.y;
      flat::AddMultiple(by, at.slope, y);
      return Peek(at.t + by, y)[event];
    };
    const bool goes_on =
        !is_changed || beyond * (ahead(time) - ahead(-time)) > arrival.rounding;
    sides_[event] = {.rounding = arrival.rounding,
                     .barred = goes_on ? 0 : beyond};
  }

  const Problem& problem_;
  const std::vector<EventKind>& kinds_;
  const Tolerance& tolerance_;
  int64_t max_events_;
  OdeStepper& stepper_;
  EventFinder finder_;
  double forward_;  // The sign of a step.
  std::vector<EventSide> sides_;
  // The position and the sides before the last step.
  std::optional<OdePosition> earlier_;
  std::vector<EventSide> earlier_sides_;
  std::vector<std::optional<double>> last_times_;  // Of each event.
  std::vector<char> grazes_;  // Whether each did so when it was last found.
  int64_t num_events_ = 0;
  bool has_stopped_ = false;
  std::vector<Milestone> milestones_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_EVENT_RUN_H_
