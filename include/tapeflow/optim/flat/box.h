#ifndef TAPEFLOW_OPTIM_FLAT_BOX_H_
#define TAPEFLOW_OPTIM_FLAT_BOX_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/run.h"

namespace tapeflow::internal::flat {

// Bounds on each unknown. Until Complete, a side may be empty for none.
// Afterward an unknown that is free on one side has kHuge for that bound.
struct Box {
  // Throws unless every unknown has a finite value to take.
  void Complete(const char* who, size_t size, const Precision& precision) {
    if (!lower.empty()) precision.Round(lower);
    if (!upper.empty()) precision.Round(upper);
    lower.resize(size, -kHuge);
    upper.resize(size, kHuge);
    for (size_t i = 0; i < size; ++i) {
      const double low = Finite(lower[i]);
      const double high = Finite(upper[i]);
      if (!ieee::IsNan(lower[i]) && !ieee::IsNan(upper[i]) && low <= high &&
          low < kHuge && high > -kHuge) {
        lower[i] = low;
        upper[i] = high;
        continue;
      }
      ThrowError(ErrorCode::kInvalidArgument, who,
                 "no number lies between the lower bound ",
                 RoundedText(lower[i], 15), " and the upper bound ",
                 RoundedText(upper[i], 15), " of unknown ", i);
    }
  }

  static double Finite(double x) {
    if (ieee::IsFinite(x)) return x;
    return std::bit_cast<int64_t>(x) < 0 ? -kHuge : kHuge;
  }

  // The bounds of x / scales.
  Box Over(const Vector& scales) const {
    Box box = *this;
    for (size_t i = 0; i < scales.size(); ++i) {
      if (lower[i] > -kHuge) box.lower[i] = Finite(lower[i] / scales[i]);
      if (upper[i] < kHuge) box.upper[i] = Finite(upper[i] / scales[i]);
    }
    return box;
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
    const double bound = Ahead(i, direction);
    if (direction == 0 || std::abs(bound) == kHuge) return kHuge;
    return Finite((bound - x) / direction);
  }

  // The multiple of `direction` at which the first unknown meets a bound.
  double Room(const Vector& x, const Vector& direction) const {
    double room = kHuge;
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
