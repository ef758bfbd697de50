// Where Integrate stands between two steps. A copy serves as a checkpoint.

#ifndef TAPEFLOW_SOLVE_ODE_POSITION_H_
#define TAPEFLOW_SOLVE_ODE_POSITION_H_

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/solve/error_scale.h"
#include "tapeflow/solve/method_choice.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/radau.h"

namespace tapeflow::internal {

// All that decides the steps from here on.
struct OdePosition : OdePoint {
  OdePosition(double time, Numbers state)
      : OdePoint{time, std::move(state)},
        history{.peaks = Numbers(y.size()),
                .in_front = std::vector<char>(y.size(), 1),
                .birth = time} {}

  // Sets out for the next of the requested times.
  void BeginInterval(double end) {
    interval = std::fabs(end - (origin + t));
    steps = 0;
  }

  // Counts the time from `new_origin`, from which it is now `time`.
  void Rebase(double new_origin, double time) {
    history.birth += time - t;
    origin = new_origin;
    t = time;
  }

  ScaleHistory history;
  MethodChoice choice;
  RadauMemory radau;
  double origin = 0;     // The true time is origin + t.
  double step_size = 0;  // The next to try, or 0 if there is no guess.
  double interval = 0;   // Between the requested times on either side.
  int64_t steps = 0;     // Since the last of those.
  // A time within a pulse, which no step may pass over.
  std::optional<double> waypoint;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_ODE_POSITION_H_
