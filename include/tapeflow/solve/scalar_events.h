// A user's events on trees of scalars, as the EventEquations of a solver.

#ifndef TAPEFLOW_SOLVE_SCALAR_EVENTS_H_
#define TAPEFLOW_SOLVE_SCALAR_EVENTS_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/scalar_tree.h"
#include "tapeflow/solve/event_passage.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/scalar_system.h"
#include "tapeflow/solve/solver_verbs.h"

namespace tapeflow::internal::scalar {

// The function of a TreeSystem that has events.
template <class F, class Events>
struct WithEvents {
  template <class Time, class State, class Parameters>
  auto operator()(const Time& t, const State& y, const Parameters& p) {
    return f(t, y, p);
  }

  F f;
  Events events;
};

// The events of the TreeSystem `System`, on flat arrays of T.
template <class System, class T>
class BoundEvents {
 public:
  BoundEvents(const System& system, const T* p)
      : system_(system),
        parameters_(UnflattenScalars(system.parameters(), p)),
        state_(Lift<T>(system.state())) {}

  void Watch(const T& t, const T* y, T* g) {
    Load(y);
    ForEachEvent(system_.function().events,
                 [&](auto& event) { *g++ = When(event, t); });
  }

  T When(size_t index, const T& t, const T* y) {
    Load(y);
    T g = 0;
    Visit(index, [&](auto& event) { g = When(event, t); });
    return g;
  }

  void Reset(size_t index, const T& t, const T* y, T* after) {
    Load(y);
    Visit(index, [&]<class Event>(Event& event) {
      if constexpr (!Event::kStops) {
        system_.Store(
            state_, event.reset(t, std::as_const(state_), parameters_), after);
      }
    });
  }

  bool Stops(size_t index) {
    bool stops = false;
    Visit(index, [&]<class Event>(Event&) { stops = Event::kStops; });
    return stops;
  }

 private:
  void Load(const T* y) {
    VisitScalars("", [&](T& element) { element = *y++; }, state_);
  }

  template <class Event>
  T When(Event& event, const T& t) {
    const auto g = event.when(t, std::as_const(state_), parameters_);
    static_assert(
        Within<std::remove_const_t<decltype(g)>, T> &&
            !std::is_same_v<decltype(g), const bool>,
        "tapeflow: an event's function must give one number that crosses zero, "
        "not a bool, and must take what is differentiated in the parameters.");
    return T(g);
  }

  template <class Use>
  void Visit(size_t index, Use use) {
    size_t next = 0;
    ForEachEvent(system_.function().events, [&](auto& event) {
      if (next++ == index) use(event);
    });
  }

  const System& system_;
  const decltype(UnflattenScalars(std::declval<const System&>().parameters(),
                                  std::declval<const T*>())) parameters_;
  decltype(Lift<T>(std::declval<const System&>().state())) state_;
};

// One event of `System`, as EventPassage wants it.
template <class System, class T>
class ScalarEvent {
 public:
  using Time = T;
  using State = std::vector<T>;

  ScalarEvent(const System& system, size_t index, const T* p)
      : system_(system),
        index_(index),
        slope_(system.Bind(p)),
        events_(system, p),
        plain_parameters_(system.num_parameters()) {
    for (double& parameter : plain_parameters_) parameter = ToDouble(*p++);
  }

  bool stops() { return events_.Stops(index_); }
  T When(const T& t, const State& y) {
    return events_.When(index_, t, y.data());
  }
  State Slope(const T& t, const State& y) {
    State slope(y.size());
    slope_(t, y.data(), slope.data());
    return slope;
  }
  State Reset(const T& t, const State& y) {
    State after(y.size());
    events_.Reset(index_, t, y.data(), after.data());
    return after;
  }

  T Speed(const T& t, const State& y) {
    using D = Dual<double>;
    const State slope = Slope(t, y);
    const ForwardPass<D> pass;
    const std::vector<D> p(plain_parameters_.begin(), plain_parameters_.end());
    std::vector<D> moving(y.size());
    for (size_t i = 0; i < y.size(); ++i)
      moving[i] = D(ToDouble(y[i]), ToDouble(slope[i]));
    return BoundEvents<System, D>(system_, p.data())
        .When(index_, D(ToDouble(t), 1), moving.data())
        .tangent();
  }

  template <class Factor>
  static State Add(State y, const Factor& h, const State& k) {
    for (size_t i = 0; i < y.size(); ++i) y[i] += h * k[i];
    return y;
  }
  static T Constant(const T& x) { return StopGradient(x); }
  static State Constant(State y) {
    for (T& element : y) element = StopGradient(element);
    return y;
  }

 private:
  const System& system_;
  size_t index_;
  decltype(std::declval<const System&>().Bind(std::declval<const T*>())) slope_;
  BoundEvents<System, T> events_;
  Numbers plain_parameters_;
};

// The passage of one event of `System`, as a system that can be lifted.
template <class System>
struct PassageSystem {
  static constexpr int kOrder = 0;
  static constexpr size_t kBlocks = 1;

  const char* who() const { return system.who(); }
  size_t size() const { return PassageSize(system.size()); }
  size_t num_parameters() const { return system.num_parameters(); }
  const PassageSystem& values() const { return *this; }

  template <class T>
  auto Bind(const T* p) const {
    using Event = ScalarEvent<System, T>;
    return [n = system.size(), event = Event(system, index, p)](
               double t, const T* x, T* result) mutable {
      const auto [onward, state, time] =
          EventPassage<Event>::Pass(event, std::max(1, DerivativeOrder<T>()), t,
                                    {x, x + n}, x[2 * n], {x + n, x + 2 * n});
      result = std::copy(onward.begin(), onward.end(), result);
      *std::copy(state.begin(), state.end(), result) = time;
    };
  }

  const System& system;
  size_t index;
};

// `System` may be lifted. The other arguments are those of its SystemEquations.
template <class System, bool kPulls>
class SystemEvents final : public EventEquations {
 public:
  SystemEvents(const System& system, const double* parameters,
               const Wanted& wanted)
      : system_(system),
        parameters_(parameters),
        wanted_(wanted),
        values_(system.values(), parameters) {}

  void Watch(double t, const double* y, double* g) override {
    values_.Watch(t, y, g);
  }
  void Reset(size_t event, double t, const double* y, double* after) override {
    values_.Reset(event, t, y, after);
  }

  // The scalars' type tells the order.
  std::unique_ptr<Equations> Passage(size_t event, int /*order*/) override {
    if constexpr (kPulls || System::kOrder > 0) {
      const auto passage =
          system_.LiftAlike(PassageSystem<Values>{system_.values(), event});
      return std::make_unique<
          SystemEquations<std::remove_const_t<decltype(passage)>, kPulls>>(
          passage, parameters_, wanted_, std::vector<size_t>());
    } else {
      return nullptr;
    }
  }

 private:
  using Values = std::decay_t<decltype(std::declval<const System&>().values())>;

  const System& system_;
  const double* parameters_;
  const Wanted& wanted_;
  BoundEvents<Values, double> values_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SOLVE_SCALAR_EVENTS_H_
