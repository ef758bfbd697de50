// A search for a step that meets the strong Wolfe conditions. It lengthens the
// step until a minimum is bracketed, and then interpolates.

#ifndef TAPEFLOW_OPTIM_FLAT_LINE_SEARCH_H_
#define TAPEFLOW_OPTIM_FLAT_LINE_SEARCH_H_

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "tapeflow/base/float_class.h"

namespace tapeflow::internal::flat {

// The function at one step along the line, less its value at the start.
struct Sample {
  double step = 0;
  double value = 0;
  double slope = 0;
  bool finite = true;
};

// The minimum of the cubic through two samples, if it has one.
inline std::optional<double> CubicMinimum(const Sample& a, const Sample& b) {
  const double width = b.step - a.step;
  const double mixed = a.slope + b.slope - 3 * (b.value - a.value) / width;
  const double scale =
      std::max({std::abs(mixed), std::abs(a.slope), std::abs(b.slope)});
  const double square =
      (mixed / scale) * (mixed / scale) - (a.slope / scale) * (b.slope / scale);
  if (!ieee::IsFinite(square) || square < 0) return std::nullopt;
  const double root = std::copysign(scale * std::sqrt(square), width);
  const double minimum = a.step + width * ((root + mixed - a.slope) /
                                           (b.slope - a.slope + 2 * root));
  if (!ieee::IsFinite(minimum)) return std::nullopt;
  return minimum;
}

// The next step to try between `low`, which slopes down toward `far`, and
// `far`.
inline double Interpolate(const Sample& low, const Sample& far) {
  const double width = far.step - low.step;
  if (!far.finite) return low.step + width * (low.step == 0 ? 0.1 : 0.5);
  const std::optional<double> cubic = CubicMinimum(low, far);
  if (!cubic) return low.step + width / 2;
  double fraction = (*cubic - low.step) / width;
  // Before a steep wall the cubic goes too far, and the parabola not far
  // enough.
  const double fall = -low.slope * width;
  const double parabola = fall / (2 * (far.value - low.value + fall));
  if (ieee::IsFinite(parabola) && parabola < fraction)
    fraction = (fraction + parabola) / 2;
  return low.step + width * std::clamp(fraction, 1e-3, 0.9);
}

// Calls `sample` at steps up to `max_step`, first at 1, until one is good
// enough or only steps within `resolution` of each other are left. The caller
// keeps the lowest. Gives false if the function still falls where it stops
// being finite.
inline bool SearchLine(const std::function<Sample(double)>& sample,
                       const Sample& start, double max_step,
                       double resolution) {
  constexpr double kDecrease = 1e-4;
  constexpr double kFlattening = 0.9;
  constexpr int kMaxSamples = 40;
  Sample low = start;
  Sample far = start;
  bool bracketed = false;
  double step = 1;
  for (int count = 0; count < kMaxSamples; ++count) {
    const Sample before = low;
    const Sample next = sample(step);
    if (!next.finite || next.value > low.value ||
        next.value > start.value + kDecrease * step * start.slope) {
      far = next;
      bracketed = true;
    } else {
      if (std::abs(next.slope) <= -kFlattening * start.slope) return true;
      if (next.slope * (step - low.step) >= 0) {
        far = low;
        bracketed = true;
      }
      low = next;
    }
    if (bracketed) {
      const double width = std::abs(far.step - low.step);
      if (width <= std::max(1e-3 * low.step, resolution)) break;
      step = Interpolate(low, far);
    } else {
      if (step >= max_step) break;
      const double stride = step - before.step;
      const double guess = CubicMinimum(before, low).value_or(0);
      const double farthest = step + 4 * stride;
      step = std::min(max_step,
                      guess > step
                          ? std::clamp(guess, step + 1.1 * stride, farthest)
                          : farthest);
    }
  }
  return far.finite;
}

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_LINE_SEARCH_H_
