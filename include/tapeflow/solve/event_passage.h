// What an event does to the derivatives of a solution, at every order.
//
// The steps land on the event's time as a plain number τ. The true time is
// τ + δ, where δ is zero but has derivatives. Power series in such a δ end, so
// a few steps of any method follow the solution through δ exactly. The passage
// finds δ, flows on by it, resets the state and flows back. Written in ordinary
// arithmetic, it is lifted and pulled back just as f is.

#ifndef TAPEFLOW_SOLVE_EVENT_PASSAGE_H_
#define TAPEFLOW_SOLVE_EVENT_PASSAGE_H_

#include <cstddef>

namespace tapeflow::internal {

// One block of a passage's argument or result has two states and a time.
//   argument   the state just before the event; that at it, and its time
//   result     the state from which to go on;   that at it, and its time
// The first of the argument's has derivatives, and its time is the equations'
// t. It is there so that f is taken on each side, should it jump at the event.
inline size_t PassageSize(size_t state_size) { return 2 * state_size + 1; }

// `Event` has the types Time and State, and
//   stops()
//   Slope(t, y), When(t, y), Reset(t, y)   the user's functions
//   Speed(t, y)      the rate of When along the solution, as a constant
//   Add(y, h, k)     y + h k
//   Constant(x)      a time or a state without its derivatives
template <class Event>
class EventPassage {
 public:
  using Time = typename Event::Time;
  using State = typename Event::State;

  struct Result {
    State onward;
    State state;
    Time time;
  };

  // Derivatives are right up to `order`.
  static Result Pass(Event& event, int order, const Time& t_before,
                     const State& before, const Time& t, const State& y) {
    // Newton's method with a fixed slope gains one order in each round.
    const Time speed = event.Speed(t_before, event.Constant(before));
    const auto correction = [&](const Time& g) -> Time {
      return (event.Constant(g) - g) / speed;
    };
    Time delay = correction(event.When(t_before, before));
    for (int round = 2; round <= order; ++round) {
      delay = delay + correction(event.When(
                          t_before + delay,
                          Flow(event, round, t_before, before, delay)));
    }
    const State arrived = Flow(event, order, t_before, before, delay);
    const State state =
        event.Add(y, 1, event.Add(arrived, -1, event.Constant(arrived)));
    const Time time = t + delay;
    if (event.stops()) return {state, state, time};
    return {Flow(event, order, time, event.Reset(time, state), -delay), state,
            time};
  }

 private:
  // The solution from y after a time `shift` that is zero. Euler's method with
  // 1, 2, ... `order` steps is extrapolated to infinitely many, which has that
  // order.
  static State Flow(Event& event, int order, const Time& t, const State& y,
                    const Time& shift) {
    const State first_slope = event.Slope(t, y);
    State result = y;
    for (int steps = 1; steps <= order; ++steps) {
      double weight = 1;
      for (int other = 1; other <= order; ++other) {
        if (other != steps)
          weight *= steps / static_cast<double>(steps - other);
      }
      const Time h = shift / static_cast<double>(steps);
      State slopes = first_slope;  // Their sum so far.
      for (int step = 1; step < steps; ++step) {
        slopes = event.Add(slopes, 1,
                           event.Slope(t + static_cast<double>(step) * h,
                                       event.Add(y, h, slopes)));
      }
      result = event.Add(result, weight * h, slopes);
    }
    return result;
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_EVENT_PASSAGE_H_
