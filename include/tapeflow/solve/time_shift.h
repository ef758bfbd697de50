// Integrate's derivatives by its times.

#ifndef TAPEFLOW_SOLVE_TIME_SHIFT_H_
#define TAPEFLOW_SOLVE_TIME_SHIFT_H_

#include "tapeflow/base/error.h"

namespace tapeflow::internal {

inline constexpr int kMaxTimeOrder = 4;

[[noreturn]] inline void FailTimeOrder() {
  throw Error(ErrorCode::kUnimplemented,
              "Integrate: derivatives by the times go only up to order 4");
}

// Moves the state `y` at time `t` by one classical Runge-Kutta step of `shift`.
// That is a time less its own value: zero, but with the time's derivatives. So
// the state keeps its value, and gains its first four derivatives by the time
// exactly. `add(y, h, k)` is y + h k.
template <class F, class Add, class Time, class State>
State ShiftInTime(const F& f, const Add& add, const Time& t, const State& y,
                  const Time& shift) {
  const Time half = shift / 2;
  const State k1 = f(t, y);
  const State k2 = f(t + half, add(y, half, k1));
  const State k3 = f(t + half, add(y, half, k2));
  const State k4 = f(t + shift, add(y, shift, k3));
  const Time third = shift / 3;
  const Time sixth = shift / 6;
  return add(add(add(add(y, sixth, k1), third, k2), third, k3), sixth, k4);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_TIME_SHIFT_H_
