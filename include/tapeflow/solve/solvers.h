// Roots, fixed points and ODEs on doubles and active scalars. Like
// <tapeflow/scalar.h>, it needs no library. solver_verbs.h declares them.

#ifndef TAPEFLOW_SOLVE_SOLVERS_H_
#define TAPEFLOW_SOLVE_SOLVERS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/scalar.h"  // IWYU pragma: export
#include "tapeflow/solve/event_integrator.h"
#include "tapeflow/solve/fixed_point.h"
#include "tapeflow/solve/integrator.h"
#include "tapeflow/solve/newton.h"
#include "tapeflow/solve/scalar_call.h"
#include "tapeflow/solve/solver_verbs.h"  // IWYU pragma: export
#include "tapeflow/solve/time_shift.h"

namespace tapeflow::internal {

template <>
struct ImplicitSolverImpl<double> {
  template <class Method, class F, class State, class Parameters>
  static auto SolveFromGuess(F f, const State& guess,
                             const Parameters& parameters,
                             const RootOptions& options) {
    // A root does not depend on the guess.
    using A = scalar::LeafOf<Parameters>;
    const auto start = Constants(guess);
    std::vector<A> x;
    if constexpr (kCaptures<F, State, Parameters>) {
      FailCaptures(Method::kName);
    } else {
      x = MakeCall(Method(options, flat::kEpsilon), std::move(f), guess,
                   parameters, {0})
              .Solve(scalar::Chained(scalar::FlattenScalars<A>(start),
                                     scalar::FlattenScalars<A>(parameters)));
    }
    return scalar::UnflattenScalars(start, std::as_const(x).data());
  }

  template <class F, class State, class Times, class Parameters>
  static auto Integrate(F f, const State& initial, const Times& times,
                        const Parameters& parameters,
                        const IntegrateOptions& options) {
    const auto y = Solution(Integrator(options, flat::kEpsilon), std::move(f),
                            initial, times, parameters);
    return States(initial, y.data(),
                  static_cast<size_t>(scalar::CountScalars(times)));
  }

  template <class F, class State, class Times, class Parameters, class Events>
  static auto IntegrateWithEvents(F f, const State& initial, const Times& times,
                                  const Parameters& parameters, Events events,
                                  const IntegrateOptions& options) {
    const EventIntegrator method(Integrator(options, flat::kEpsilon),
                                 KindsOf(events), options, /*pads=*/false);
    const auto y = Solution(
        method, scalar::WithEvents<F, Events>{std::move(f), std::move(events)},
        initial, times, parameters);
    const EventLayout layout = {
        static_cast<size_t>(scalar::CountScalars(times)),
        static_cast<size_t>(scalar::CountScalars(initial))};
    auto states = States(initial, y.data(), layout.num_times);
    EventSolution<decltype(states), std::remove_const_t<decltype(y)>,
                  std::vector<int64_t>>
        solution = {std::move(states), {}, {}, {}};
    for (size_t at = layout.RowAt(0); at < y.size(); at += layout.row_size()) {
      solution.event_states.push_back(
          scalar::UnflattenScalars(Constants(initial), &y[at]));
      solution.event_times.push_back(y[at + layout.state_size]);
      solution.event_indices.push_back(
          static_cast<int64_t>(ToDouble(y[at + layout.state_size + 1])));
    }
    return solution;
  }

 private:
  // What the method gives, with its derivatives by the times too.
  template <class Method, class F, class State, class Times, class Parameters>
  static auto Solution(const Method& method, F f, const State& initial,
                       const Times& times, const Parameters& parameters) {
    static_assert(scalar::ScalarTree<Times>,
                  "tapeflow: on scalars, the times are a range of doubles or "
                  "of active scalars.");
    using Time = scalar::LeafOf<Times>;
    using A = scalar::Deepest<scalar::LeafOf<State>, Time,
                              scalar::LeafOf<Parameters>>;
    std::vector<A> y;
    if constexpr (kCaptures<F, State, Parameters>) {
      FailCaptures(Method::kName);
    } else if constexpr (scalar::DerivativeOrder<Time>() > kMaxTimeOrder) {
      FailTimeOrder();
    } else {
      const auto call =
          MakeCall(method, std::move(f), initial, parameters,
                   scalar::FlattenScalars<double>(Constants(times)));
      Integrator::CheckTimes(call.times);
      const std::vector<A> p = scalar::FlattenScalars<A>(parameters);
      const std::vector<Time> t = scalar::FlattenScalars<Time>(times);
      std::vector<A> start = scalar::FlattenScalars<A>(initial);
      const size_t n = start.size();
      if constexpr (scalar::Active<Time>)
        Shift(call.system, p, A(t[0]), A(call.times[0] - t[0]), start.data());
      y = call.Solve(scalar::Chained(std::move(start), p));
      if constexpr (scalar::Active<Time>) {
        // A state that is held after a stop does not move with its time.
        const size_t num_live =
            call.kHasEvents ? static_cast<size_t>(ToDouble(
                                  y[EventLayout{t.size(), n}.num_live_at()]))
                            : t.size();
        for (size_t i = 0; i < num_live; ++i) {
          Shift(call.system, p, A(call.times[i]), A(t[i] - call.times[i]),
                y.data() + i * n);
        }
      }
    }
    return y;
  }

  // `count` trees like `initial`, of the scalars from `y` on.
  template <class State, class A>
  static auto States(const State& initial, const A* y, size_t count) {
    const auto like = Constants(initial);
    const int64_t size = scalar::CountScalars(like);
    std::vector<decltype(scalar::Lift<A>(like))> states;
    states.reserve(count);
    for (; states.size() < count; y += size)
      states.push_back(scalar::UnflattenScalars(like, y));
    return states;
  }

  template <class Tree>
  static auto Constants(const Tree& tree) {
    return scalar::MapScalars(tree, [](const auto& x) { return ToDouble(x); });
  }

  // Whether doubles alone give an active result.
  template <class F, class State, class Parameters>
  static constexpr bool kCaptures =
      scalar::Active<scalar::LeafOf<decltype(std::declval<F&>()(
          0.0, Constants(std::declval<const State&>()),
          Constants(std::declval<const Parameters&>())))>>;

  [[noreturn]] static void FailCaptures(const char* who) {
    ThrowError(ErrorCode::kInvalidArgument, who,
               "the function captures an active scalar, whose derivative would "
               "be lost. Pass it in the parameters");
  }

  template <class Method, class F, class State, class Parameters>
  static auto MakeCall(Method method, F f, const State& state,
                       const Parameters& parameters, Numbers times) {
    static_assert(scalar::ScalarTree<State>,
                  "tapeflow: a solver's state must be a double, a Tensor or a "
                  "tree of either. Write 2.0, not 2 or 2.0f.");
    scalar::TreeSystem system(Method::kName, std::move(f), Constants(state),
                              Constants(parameters));
    return scalar::SolverCall<Method, decltype(system)>{
        std::move(method), std::move(system), std::move(times)};
  }

  template <class System, class A>
  static void Shift(const System& system, const std::vector<A>& parameters,
                    const A& t, const A& shift, A* y) {
    if (scalar::IsStructuralZero(shift)) return;
    auto bound = system.Bind(parameters.data());
    const auto slope = [&](const A& time, const std::vector<A>& state) {
      std::vector<A> k(state.size());
      bound(time, state.data(), k.data());
      return k;
    };
    const auto add = [](std::vector<A> sum, const A& h,
                        const std::vector<A>& k) {
      for (size_t i = 0; i < sum.size(); ++i) sum[i] += h * k[i];
      return sum;
    };
    std::ranges::copy(
        ShiftInTime(slope, add, t, std::vector<A>(y, y + system.size()), shift),
        y);
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_SOLVERS_H_
