#ifndef TAPEFLOW_OPTIM_FLAT_BOX_H_
#define TAPEFLOW_OPTIM_FLAT_BOX_H_

#include <algorithm>
#include <cstddef>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/run.h"

namespace tapeflow::internal::flat {

// Bounds on each unknown. Until Complete, a side may be empty for none.
struct Box {
  // Throws unless every unknown has a finite value to take.
  void Complete(size_t size, const Precision& precision) {
    lower.resize(size, -kInfinity);
    upper.resize(size, kInfinity);
    precision.Round(lower);
    precision.Round(upper);
    for (size_t i = 0; i < size; ++i) {
      if (lower[i] <= upper[i] && lower[i] < kInfinity && upper[i] > -kInfinity)
        continue;
      ThrowError(ErrorCode::kInvalidArgument, "Lbfgs",
                 "no number lies between the lower bound ",
                 RoundedText(lower[i], 15), " and the upper bound ",
                 RoundedText(upper[i], 15), " of unknown ", i);
    }
  }

  double Clamp(size_t i, double x) const {
    return std::clamp(x, lower[i], upper[i]);
  }

  // The bound that unknown i meets if it moves with the sign of `direction`.
  double Ahead(size_t i, double direction) const {
    return direction < 0 ? lower[i] : upper[i];
  }

  // The multiple of `direction` that takes unknown i from `x` to a bound.
  double Room(size_t i, double x, double direction) const {
    return direction == 0 ? kInfinity : (Ahead(i, direction) - x) / direction;
  }

  // The same for the first unknown that meets one.
  double Room(const Vector& x, const Vector& direction) const {
    double room = kInfinity;
    for (size_t i = 0; i < x.size(); ++i)
      room = std::min(room, Room(i, x[i], direction[i]));
    return room;
  }

  // x + step direction, exactly on any bound that it reaches.
  Vector Move(Vector x, double step, const Vector& direction) const {
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = step >= Room(i, x[i], direction[i])
                 ? Ahead(i, direction[i])
                 : Clamp(i, x[i] + step * direction[i]);
    }
    return x;
  }

  // The negative gradient, with zeros where a bound blocks it.
  Vector Downhill(const Vector& x, Vector gradient) const {
    for (size_t i = 0; i < x.size(); ++i)
      gradient[i] = x[i] == Ahead(i, -gradient[i]) ? 0 : -gradient[i];
    return gradient;
  }

  Vector lower;
  Vector upper;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_BOX_H_
