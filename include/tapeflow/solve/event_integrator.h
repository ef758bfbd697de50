// IntegrateWithEvents' algorithm.
//
// The events are found once, from the values alone. Every derivative then lands
// on those same times, and applies EventPassage there. So all orders and modes
// agree on which events happen, and on which side of one a requested time lies.

#ifndef TAPEFLOW_SOLVE_EVENT_INTEGRATOR_H_
#define TAPEFLOW_SOLVE_EVENT_INTEGRATOR_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/burst_check.h"
#include "tapeflow/solve/dormand_prince.h"
#include "tapeflow/solve/event_passage.h"
#include "tapeflow/solve/event_run.h"
#include "tapeflow/solve/integrator.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/solver_verbs.h"

namespace tapeflow::internal {

// Where things are in one block of a solution with events. It has the state at
// each time, the number of times before any stop, and a row for each event: its
// state, its time and its index.
struct EventLayout {
  size_t num_live_at() const { return num_times * state_size; }
  size_t row_size() const { return state_size + 2; }
  size_t RowAt(size_t row) const {
    return num_live_at() + 1 + row * row_size();
  }
  // The element of the state that is at a place, or `state_size` if none is.
  size_t ElementAt(size_t place) const {
    if (place < num_live_at()) return place % state_size;
    if (place < RowAt(0)) return state_size;
    return std::min((place - RowAt(0)) % row_size(), state_size);
  }

  size_t num_times;
  size_t state_size;
};

class EventIntegrator final : public Solver {
 public:
  static constexpr const char* kName = kEventsName;
  static constexpr bool kSolveNeedsPull = false;

  // If it `pads`, the solution always has max_events rows.
  EventIntegrator(const Integrator& integrator, std::vector<EventKind> kinds,
                  const IntegrateOptions& options, bool pads)
      : integrator_(integrator),
        kinds_(std::move(kinds)),
        max_events_(
            CheckAtLeast(kName, "max_events",
                         options.max_events.value_or(pads ? 100 : 10'000), 1)),
        pads_(pads) {
    for (const EventKind& kind : kinds_) {
      if (kind.direction >= -1 && kind.direction <= 1) continue;
      ThrowError(ErrorCode::kInvalidArgument, kName,
                 "an event's direction must be kFalling, kEither or kRising");
    }
  }

  int64_t max_events() const { return max_events_; }

  Numbers Solve(const Problem& problem, const Numbers& start) const override {
    Integrator::CheckTimes(problem.times);
    const auto run = [&](const Integrator& method, BurstCheck& check) {
      Course course(*this, method, problem, start, problem.order);
      Numbers y(problem.num_blocks() * course.block_size());
      const auto arrive = [&](size_t stop, Numbers& state) {
        return course.Arrive(stop, state, &y);
      };
      if (problem.order > 0)
        method.Follow(problem, start, course.Stops(arrive), check);
      course.StoreValues(y);
      return y;
    };
    const EventLayout layout = {problem.times.size(), problem.block_size};
    return integrator_.CheckedSolution(
        problem, run, [&](size_t place) { return layout.ElementAt(place); });
  }

  SolverGradient Pull(const Problem& problem, const Numbers& y,
                      const Numbers& dy) const override {
    const size_t n = problem.block_size;
    const size_t stride = y.size() / problem.num_blocks();
    Numbers start;
    for (size_t first = 0; first < y.size(); first += stride)
      start.insert(start.end(), &y[first], &y[first] + n);
    const double scale = LargestCotangent(problem, y, dy);
    const auto run = [&](const Integrator& method, BurstCheck& check) {
      Course course(*this, method, problem, start, problem.order + 1);
      if (course.block_size() != stride) {
        ThrowError(ErrorCode::kFailedPrecondition, kName,
                   "other events happened when the functions ran again for the "
                   "gradient");
      }
      Integrator::Stops stops = course.Stops([&](size_t stop, Numbers& state) {
        return course.Arrive(stop, state, nullptr);
      });
      stops.pull = [&](size_t stop, Numbers& adjoint) {
        course.PullBack(stop, dy, scale, adjoint);
      };
      return method.FollowBack(problem, start, stops, check);
    };
    return integrator_.CheckedGradient(problem, scale, run);
  }

  // Appends what the events' functions give at the start and at each event of
  // the solution `y`, which is not padded.
  void Probe(const Problem& problem, const Numbers& y, Numbers& values) const {
    const size_t n = problem.block_size;
    const EventLayout layout = {problem.times.size(), n};
    const auto room = [&](size_t count) {
      values.resize(values.size() + count);
      return values.data() + values.size() - count;
    };
    problem.events->Watch(problem.times[0], y.data(), room(kinds_.size()));
    for (size_t at = layout.RowAt(0); at < y.size() / problem.num_blocks();
         at += layout.row_size()) {
      problem.events->Watch(y[at + n], &y[at], room(kinds_.size()));
      problem.events->Reset(static_cast<size_t>(y[at + n + 1]), y[at + n],
                            &y[at], room(n));
    }
  }

 private:
  // The rows that no event has filled are constants, whatever meets them.
  static double LargestCotangent(const Problem& problem, const Numbers& y,
                                 const Numbers& dy) {
    const EventLayout layout = {problem.times.size(), problem.block_size};
    const size_t stride = y.size() / problem.num_blocks();
    size_t filled = layout.RowAt(0);
    while (filled < stride && y[filled + layout.row_size() - 1] >= 0)
      filled += layout.row_size();
    Numbers norms;
    for (size_t first = 0; first < dy.size(); first += stride)
      norms.push_back(flat::MaxNorm(&dy[first], filled));
    return flat::MaxNorm(norms);
  }

  // The milestones of the values, as stops for their derivatives.
  class Course {
   public:
    // `order` is that of the highest derivative.
    Course(const EventIntegrator& solver, const Integrator& method,
           const Problem& problem, const Numbers& start, int order)
        : problem_(problem),
          n_(problem.block_size),
          order_(order),
          layout_{problem.times.size(), n_},
          passages_(solver.kinds_.size()) {
      Problem values = {
          problem.values, problem.values, n_, 0, problem.times, {0}};
      values.events = problem.events;
      const Numbers first(start.data(), start.data() + n_);
      OdeStepper stepper =
          method.ForwardStepper(values, first, 0, /*pulls=*/false);
      milestones_ = EventRun(values, solver.kinds_, method.tolerance(),
                             solver.max_events_, stepper)
                        .Run(first);
      for (const Milestone& milestone : milestones_) {
        times_.push_back(milestone.t);
        places_.push_back(milestone.event ? layout_.RowAt(num_events_++)
                                          : n_ * num_live_++);
      }
      num_rows_ =
          solver.pads_ ? static_cast<size_t>(solver.max_events_) : num_events_;
      arguments_.resize(milestones_.size());
    }

    size_t block_size() const { return layout_.RowAt(num_rows_); }

    template <class Arrives>
    Integrator::Stops Stops(Arrives arrive) const {
      const auto covers = [this](size_t stop, const Jump& jump) {
        const Milestone& milestone = milestones_[stop];
        const size_t i = jump.elements[0];
        return milestone.event && !milestone.marks_burst &&
               (i >= n_ || std::fabs(milestone.slope_change[i]) >
                               std::fabs(jump.Size(i)) / 2);
      };
      return {.times = times_, .arrive = arrive, .covers_jump = covers};
    }

    // Fills the first block of the solution.
    void StoreValues(Numbers& y) const {
      for (size_t stop = 0; stop < milestones_.size(); ++stop) {
        const Milestone& milestone = milestones_[stop];
        ForEachCopy(stop, [&](size_t place) {
          std::ranges::copy(milestone.y, y.data() + place);
        });
        if (!milestone.event) continue;
        y[places_[stop] + n_] = milestone.t;
        y[places_[stop] + n_ + 1] = static_cast<double>(*milestone.event);
      }
      y[layout_.num_live_at()] = static_cast<double>(num_live_);
      for (size_t row = num_events_; row < num_rows_; ++row)
        *std::fill_n(&y[layout_.RowAt(row)], n_ + 1, ieee::Nan()) = -1;
    }

    // Passes any event at the stop, and writes to `y` unless that is null.
    bool Arrive(size_t stop, Numbers& state, Numbers* y) {
      const Milestone& milestone = milestones_[stop];
      const size_t size = PassageSize(n_);
      Numbers result;
      if (milestone.event) {
        if (milestone.marks_burst && y != nullptr) CatchUp(milestone, state);
        Numbers& argument = arguments_[stop];
        argument.assign(problem_.num_blocks() * size, 0);
        for (size_t b = 1; b < problem_.num_blocks(); ++b)
          std::copy_n(state.data() + b * n_, n_, &argument[b * size]);
        std::ranges::copy(milestone.before.y, argument.begin());
        *std::ranges::copy(milestone.y, &argument[n_]).out = milestone.t;
        // A swollen derivative cancels only along its own solution, which is a
        // little ahead of the milestone's or behind it.
        if (milestone.marks_burst) {
          std::copy_n(state.begin(), n_, argument.begin());
          std::copy_n(state.begin(), n_, &argument[n_]);
        }
        result.resize(argument.size());
        PassageAt(stop).Evaluate(milestone.before.t, argument.data(),
                                 result.data());
        CheckFinite(stop, result);
        for (size_t b = 0; b < problem_.num_blocks(); ++b)
          std::copy_n(&result[b * size], n_, state.data() + b * n_);
      }
      for (size_t b = 1; y != nullptr && b < problem_.num_blocks(); ++b) {
        double* block = y->data() + b * block_size();
        const double* from =
            milestone.event ? &result[b * size + n_] : state.data() + b * n_;
        ForEachCopy(
            stop, [&](size_t place) { std::copy_n(from, n_, block + place); });
        if (milestone.event) block[places_[stop] + n_] = from[n_];
      }
      return milestone.event.has_value();
    }

    // The transpose of Arrive, with the cotangents `dy` divided by `scale`.
    void PullBack(size_t stop, const Numbers& dy, double scale,
                  Numbers& adjoint) {
      const Milestone& milestone = milestones_[stop];
      const size_t size = PassageSize(n_);
      Numbers by_result(milestone.event ? problem_.num_blocks() * size : 0);
      for (size_t b = 0; b < problem_.num_blocks(); ++b) {
        const double* block = dy.data() + b * block_size();
        double* to = milestone.event ? &by_result[b * size + n_]
                                     : adjoint.data() + b * n_;
        ForEachCopy(stop, [&](size_t place) {
          for (size_t i = 0; i < n_; ++i) to[i] += block[place + i] / scale;
        });
        if (!milestone.event) continue;
        to[n_] = block[places_[stop] + n_] / scale;
        std::copy_n(adjoint.data() + b * n_, n_, &by_result[b * size]);
      }
      if (!milestone.event) return;
      Numbers by_argument(by_result.size());
      Numbers by_parameters(problem_.num_wanted);
      PassageAt(stop).Pull(milestone.before.t, arguments_[stop].data(),
                           by_result.data(), by_argument.data(),
                           by_parameters.data());
      for (size_t b = 0; b < problem_.num_blocks(); ++b)
        std::copy_n(&by_argument[b * size], n_, adjoint.data() + b * n_);
      flat::AddMultiple(1, by_parameters.data(),
                        adjoint.data() + problem_.size(), by_parameters.size());
      CheckFinite(stop, adjoint);
    }

   private:
    // Calls `visit` with each place in a block that has the stop's state. That
    // of the last is also held at all the times that were not reached.
    template <class Visit>
    void ForEachCopy(size_t stop, Visit visit) const {
      visit(places_[stop]);
      if (stop + 1 < milestones_.size()) return;
      for (size_t time = num_live_; time < layout_.num_times; ++time)
        visit(time * n_);
    }

    // Within a burst, a slight error in timing is a large one in the state. So
    // this takes the lifted state along its solution to where the milestone is.
    void CatchUp(const Milestone& milestone, Numbers& state) const {
      OdeStep step(
          [this](double t, const double* y, double* slope) {
            problem_.lifted.Evaluate(t, y, slope);
          },
          state.size(), n_);
      OdePoint from = {milestone.t, state, Numbers(state.size())};
      step.slope()(from.t, from.y.data(), from.slope.data());
      for (int round = 0; round < 3; ++round) {
        double along = 0;
        double speed = 0;
        for (size_t i = 0; i < n_; ++i) {
          along += (milestone.y[i] - from.y[i]) * from.slope[i];
          speed += from.slope[i] * from.slope[i];
        }
        const double end = from.t + along / speed;
        const auto [first, last] =
            std::minmax(problem_.times.front(), problem_.times.back());
        if (!(end >= first && end <= last) ||
            !DormandPrince::Take(from, end, /*lands=*/false, step))
          break;
        from = {end, step.y1(), step.slope1()};
      }
      state = from.y;
    }

    Equations& PassageAt(size_t stop) {
      if (milestones_[stop].grazes) FailGrazing(stop);
      const size_t event = milestones_[stop].event.value_or(0);
      if (passages_[event] == nullptr)
        passages_[event] = problem_.events->Passage(event, order_);
      return *passages_[event];
    }

    void CheckFinite(size_t stop, const Numbers& numbers) const {
      if (!flat::AllFinite(numbers)) FailGrazing(stop);
    }

    [[noreturn]] void FailGrazing(size_t stop) const {
      ThrowError(ErrorCode::kFailedPrecondition, kName,
                 "there is no finite derivative through event ",
                 milestones_[stop].event.value_or(0), " at t = ", times_[stop],
                 ". The solution only grazes it, or a function is not smooth "
                 "there");
    }

    const Problem& problem_;
    size_t n_;
    int order_;
    EventLayout layout_;
    std::vector<Milestone> milestones_;
    // For each milestone: its time, its place in a block of the solution, and
    // the argument of its passage.
    Numbers times_;
    std::vector<size_t> places_;
    std::vector<Numbers> arguments_;
    size_t num_live_ = 0;
    size_t num_events_ = 0;
    size_t num_rows_ = 0;
    std::vector<std::unique_ptr<Equations>> passages_;  // For each event.
  };

  Integrator integrator_;
  std::vector<EventKind> kinds_;
  int64_t max_events_;
  bool pads_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_EVENT_INTEGRATOR_H_
