// Roots, fixed points and ODEs on tensors. solver_verbs.h declares them,
// and the templates here only walk the trees.

#ifndef TAPEFLOW_SOLVE_TENSOR_SOLVERS_H_
#define TAPEFLOW_SOLVE_TENSOR_SOLVERS_H_

#include <cstddef>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/solve/solver_verbs.h"  // IWYU pragma: export

namespace tapeflow::internal {

// From a time and the tensors of a state, to tensors like them.
using FlatEquations = absl::FunctionRef<std::vector<Tensor>(
    const Tensor& t, absl::Span<const Tensor> state)>;

std::vector<Tensor> FlatFindRoot(FlatEquations f,
                                 absl::Span<const Tensor> guess,
                                 const RootOptions& options);
std::vector<Tensor> FlatFixedPoint(FlatEquations f,
                                   absl::Span<const Tensor> guess,
                                   const RootOptions& options);
std::vector<Tensor> FlatIntegrate(FlatEquations f,
                                  absl::Span<const Tensor> initial,
                                  const Tensor& times,
                                  const IntegrateOptions& options);

// All of an ODE's events.
struct FlatEvents {
  std::vector<EventKind> kinds;
  // It gives the value of each one's function.
  FlatEquations watch;
  absl::FunctionRef<std::vector<Tensor>(size_t event, const Tensor& t,
                                        absl::Span<const Tensor> state)>
      reset;
};

EventSolution<std::vector<Tensor>, Tensor, Tensor> FlatIntegrateWithEvents(
    FlatEquations f, absl::Span<const Tensor> initial, const Tensor& times,
    const FlatEvents& events, const IntegrateOptions& options);

template <>
struct ImplicitSolverImpl<Tensor> {
  template <class Method, class F, class State, class Parameters>
  static auto SolveFromGuess(F f, const State& guess,
                             const Parameters& parameters,
                             const RootOptions& options) {
    constexpr bool kIsRoot = std::is_same_v<Method, Newton>;
    const auto like = OwningCopy(guess);
    return Unflatten(like, (kIsRoot ? FlatFindRoot : FlatFixedPoint)(
                               Flat(kIsRoot ? "FindRoot" : "FixedPoint", f,
                                    like, parameters),
                               Flatten(like), options));
  }

  template <class F, class State, class Parameters>
  static auto Integrate(F f, const State& initial, const Tensor& times,
                        const Parameters& parameters,
                        const IntegrateOptions& options) {
    const auto like = OwningCopy(initial);
    return Unflatten(like, FlatIntegrate(Flat("Integrate", f, like, parameters),
                                         Flatten(like), times, options));
  }

  template <class F, class State, class Parameters, class Events>
  static auto IntegrateWithEvents(F f, const State& initial,
                                  const Tensor& times,
                                  const Parameters& parameters, Events events,
                                  const IntegrateOptions& options) {
    constexpr const char* kName = "IntegrateWithEvents";
    const auto like = OwningCopy(initial);
    const auto watch = [&](const Tensor& t, absl::Span<const Tensor> leaves) {
      const auto state = Unflatten(like, leaves);
      std::vector<Tensor> values;
      ForEachEvent(events, [&](auto& event) {
        values.push_back(event.when(t, state, parameters));
      });
      return values;
    };
    const auto reset = [&](size_t index, const Tensor& t,
                           absl::Span<const Tensor> leaves) {
      std::vector<Tensor> after;
      size_t next = 0;
      ForEachEvent(events, [&]<class Event>(Event& event) {
        if (next++ != index) return;
        if constexpr (!Event::kStops)
          after = Flat(kName, event.reset, like, parameters)(t, leaves);
      });
      return after;
    };
    const auto flat = FlatIntegrateWithEvents(
        Flat(kName, f, like, parameters), Flatten(like), times,
        {KindsOf(events), watch, reset}, options);
    return EventSolution<std::remove_const_t<decltype(like)>, Tensor, Tensor>{
        Unflatten(like, flat.states), flat.event_times,
        Unflatten(like, flat.event_states), flat.event_indices};
  }

 private:
  // The parameters are captures like any other, which tracing finds.
  template <class F, class State, class Parameters>
  static auto Flat(const char* who, F& f, const State& like,
                   const Parameters& parameters) {
    return [&, who](const Tensor& t, absl::Span<const Tensor> leaves) {
      const State state = Unflatten(like, leaves);
      return FlattenLike(who, like, f(t, state, parameters));
    };
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_TENSOR_SOLVERS_H_
