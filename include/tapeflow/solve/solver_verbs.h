// Roots, fixed points and ordinary differential equations, with derivatives of
// any order that never go through the solver's iterations.
//
// <tapeflow/tapeflow.h> has them on tensors, and <tapeflow/solve/solvers.h> on
// scalars. The state is a tree, and `f` returns a tree like it. `parameters` is
// any tree; for none, pass std::tuple().
//
// On tensors `f` is traced, so it may capture any tensor, and cannot read
// values, assign or draw. On scalars it is a template that takes all that is
// differentiated in `parameters`. A copy of it is called again for a gradient,
// so what it refers to must be alive until the gradient is done. A change to
// that which alters `f` at the start or at the result is an error.

#ifndef TAPEFLOW_SOLVE_SOLVER_VERBS_H_
#define TAPEFLOW_SOLVE_SOLVER_VERBS_H_

#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/verbs.h"

namespace tapeflow {

// For FindRoot and FixedPoint.
struct RootOptions {
  // By default each element is found as precisely as rounding allows, at any
  // scale. With tolerances, the search ends when no element x has further to go
  // than absolute_tolerance + relative_tolerance |x|. The latter is then 1e-10
  // unless given, or in float32 1e-5.
  std::optional<double> relative_tolerance = {};
  std::optional<double> absolute_tolerance = {};
  // Needing more is an error.
  int64_t max_iterations = 1000;
};

// For Integrate.
struct IntegrateOptions {
  // A step's estimated error in each element y is at most absolute_tolerance +
  // relative_tolerance |y|. By default the latter is 1e-8, or in float32 1e-5,
  // and the former only allows for rounding, so that it suits any scale.
  std::optional<double> relative_tolerance = {};
  std::optional<double> absolute_tolerance = {};
  // The most steps from one of the times to the next. Needing more is an error.
  int64_t max_steps = 100'000;
  // The most states that a gradient keeps, from which it recomputes the steps.
  // A small system keeps the steps instead, if they fit in as many times 32 kB.
  int64_t checkpoints = 32;
  // At how many evenly spaced times the steps are checked for a pulse in f that
  // they passed over. By default 2048, or fewer on tensors if the ops of f
  // cannot make a pulse.
  std::optional<int64_t> scan_points = {};
  // For IntegrateWithEvents. More events are an error. By default it is 10,000,
  // and on tensors 100, since the results have a row for each.
  std::optional<int64_t> max_events = {};
};

// Which crossings of zero count, as the integration proceeds.
enum class EventDirection : int8_t { kFalling = -1, kEither = 0, kRising = 1 };

// What StopWhen and ResetWhen make.
template <class When, class Reset>
struct OdeEvent {
  static constexpr bool kStops = std::is_same_v<Reset, std::nullopt_t>;

  When when;
  EventDirection direction;
  Reset reset;
};

// An event that ends the integration where the number when(t, y, parameters)
// crosses zero. That function must be continuous.
template <class When>
OdeEvent<When, std::nullopt_t> StopWhen(When when, EventDirection direction) {
  return {std::move(when), direction, std::nullopt};
}

// An event that replaces the state y there by reset(t, y, parameters).
template <class When, class Reset>
OdeEvent<When, Reset> ResetWhen(When when, EventDirection direction,
                                Reset reset) {
  return {std::move(when), direction, std::move(reset)};
}

// What IntegrateWithEvents gives. On scalars each member is a std::vector. On
// tensors the last three have max_events rows, and those that no event has
// filled hold NaN, or the index -1.
template <class States, class Times, class Indices>
struct EventSolution {
  // At each of the times, after any event at that very time. After a stop they
  // hold the state at the stop.
  States states;
  // For each event that happened, in order: when, the state before any reset,
  // and which of the given events it was.
  Times event_times;
  States event_states;
  Indices event_indices;
};

namespace internal {

class Newton;
class FixedPointIteration;

// Specialised for each type of leaf, with static SolveFromGuess, Integrate and
// IntegrateWithEvents.
template <class Leaf>
struct ImplicitSolverImpl {
  static_assert(!std::is_same_v<Leaf, Leaf>,
                "tapeflow: the solvers take a Tensor or a tree of them. For "
                "doubles, include <tapeflow/solve/solvers.h>.");
};

// f(x, parameters) as a function of a time too.
template <class F>
struct Autonomous {
  template <class Time, class State, class Parameters>
  auto operator()(const Time& /*t*/, const State& x,
                  const Parameters& parameters) {
    return f(x, parameters);
  }

  F f;
};

// Calls `visit` on one event, or on each in a tuple or a range.
template <class Events, class Visit>
void ForEachEvent(Events& events, Visit&& visit) {
  if constexpr (requires { events.when; }) {
    visit(events);
  } else if constexpr (requires { events.begin(); }) {
    for (auto& event : events) ForEachEvent(event, visit);
  } else {
    std::apply([&](auto&... each) { (ForEachEvent(each, visit), ...); },
               events);
  }
}

// What an event of an ODE does.
struct EventKind {
  int direction;  // The sign of its function after a crossing, or 0 for either.
  bool stops;
};

template <class Events>
std::vector<EventKind> KindsOf(Events& events) {
  std::vector<EventKind> kinds;
  ForEachEvent(events, [&]<class Event>(const Event& event) {
    kinds.push_back({static_cast<int>(event.direction), Event::kStops});
  });
  return kinds;
}

}  // namespace internal

// The x near `guess` at which f(x, parameters) is zero, by Newton's method with
// a line search. It forms the whole Jacobian by x. Not converging is an error,
// and so is a derivative at a root where that Jacobian is singular.
//
//   auto f = [](const auto& x, const auto& p) { return x * x - p; };
//   Grad([&](auto p) { return FindRoot(f, 1.0, p); })(4.0);  // 0.25
template <class F, class State, class Parameters>
auto FindRoot(F f, const State& guess, const Parameters& parameters,
              const RootOptions& options = {}) {
  return internal::ImplicitSolverImpl<internal::LeafKind<State>>::
      template SolveFromGuess<internal::Newton>(
          internal::Autonomous<F>{std::move(f)}, guess, parameters, options);
}

// The x that f(x, parameters) leaves unchanged, by applying `f` to `guess` over
// and over. It forms no matrix, and so suits large states. `f` must contract
// near that x; otherwise the search or its derivative is an error.
template <class F, class State, class Parameters>
auto FixedPoint(F f, const State& guess, const Parameters& parameters,
                const RootOptions& options = {}) {
  return internal::ImplicitSolverImpl<internal::LeafKind<State>>::
      template SolveFromGuess<internal::FixedPointIteration>(
          internal::Autonomous<F>{std::move(f)}, guess, parameters, options);
}

// The solution of dy/dt = f(t, y, parameters) at each of `times`, which rise or
// fall from the time of `initial`. The steps are adaptive and of order 5. They
// are Dormand and Prince's, or Radau's implicit ones wherever the equations are
// stiff enough for those to pay.
//
// On tensors `times` is a vector, and the result is like `initial` with a new
// first axis. On scalars it is a range, and the result a std::vector of states.
// Derivatives are by `initial`, `parameters` and, up to the fourth, `times`.
// Their error is controlled too, and their memory does not grow with the steps.
template <class F, class State, class Times, class Parameters>
auto Integrate(F f, const State& initial, const Times& times,
               const Parameters& parameters,
               const IntegrateOptions& options = {}) {
  return internal::ImplicitSolverImpl<internal::LeafKind<State>>::Integrate(
      std::move(f), initial, times, parameters, options);
}

// Integrate with `events`: one from StopWhen or ResetWhen, or a tuple or a
// vector of them. It gives an EventSolution, whose times and states have
// derivatives of every order. On scalars `t` is active in all the functions.
//
//   auto height = [](auto t, const auto& y, const auto& p) { return y[0]; };
//   IntegrateWithEvents(fall, start, times, gravity,
//                       StopWhen(height, EventDirection::kFalling));
template <class F, class State, class Times, class Parameters, class Events>
auto IntegrateWithEvents(F f, const State& initial, const Times& times,
                         const Parameters& parameters, Events events,
                         const IntegrateOptions& options = {}) {
  return internal::ImplicitSolverImpl<
      internal::LeafKind<State>>::IntegrateWithEvents(std::move(f), initial,
                                                      times, parameters,
                                                      std::move(events),
                                                      options);
}

}  // namespace tapeflow

#endif  // TAPEFLOW_SOLVE_SOLVER_VERBS_H_
