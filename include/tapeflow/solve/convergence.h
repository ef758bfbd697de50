// Tells when repeating a function has reached its fixed point.
//
// A small change proves nothing: at the rate ρ the rest of the way is the
// change times ρ / (1 - ρ), and a fast decay can hide a slow one. So by default
// the iteration goes on until only rounding moves it. Each element is judged by
// its own size, over windows of several steps.

#ifndef TAPEFLOW_SOLVE_CONVERGENCE_H_
#define TAPEFLOW_SOLVE_CONVERGENCE_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

class ConvergenceTest {
 public:
  ConvergenceTest(const Tolerance& tolerance, int64_t max_steps,
                  const Numbers& start)
      : tolerance_(tolerance),
        window_(std::clamp<int64_t>(max_steps / 4, 1, 8)),
        steps_left_(max_steps),
        step_in_window_(-(max_steps % window_)) {
    elements_.reserve(start.size());
    for (const double x : start)
      elements_.push_back({.anchor = x, .extent = std::fabs(x)});
  }

  // Call it after each step, with the iterates before and after.
  bool IsDone(const Numbers& before, const Numbers& x) {
    for (size_t i = 0; i < x.size(); ++i) {
      elements_[i].path += std::fabs(x[i] - before[i]);
      elements_[i].extent = std::max(elements_[i].extent, std::fabs(x[i]));
    }
    --steps_left_;
    if (++step_in_window_ < window_) return false;
    step_in_window_ = 0;
    ++idle_windows_;
    for (Element& element : elements_) {
      if (element.path >= 0.9 * element.least_path) continue;
      element.least_path = element.path;
      idle_windows_ = 0;
    }
    const bool is_final = steps_left_ == 0 || idle_windows_ > 4;
    const double largest = flat::MaxNorm(x);
    bool is_done = true;
    for (size_t i = 0; i < x.size(); ++i) {
      Element& element = elements_[i];
      element.has_settled = HasSettled(element, x[i], is_final, largest);
      is_done = is_done && element.has_settled;
      element.anchor = x[i];
      element.last_path = element.path;
      element.path = 0;
    }
    return is_done;
  }

  // An element that tends to zero never settles relative to its own size. If
  // only such are left, this sets them to zero. The iteration then stays there,
  // or finds a tiny fixed point from below.
  bool SnapToZero(Numbers& x) const {
    if (!tolerance_.is_scale_free) return false;
    Numbers snapped = x;
    for (size_t i = 0; i < x.size(); ++i) {
      const Element& element = elements_[i];
      if (element.has_settled) continue;
      if (std::fabs(x[i]) > Loosest() * element.extent) return false;
      snapped[i] = 0;
    }
    x.swap(snapped);
    return true;
  }

 private:
  struct Element {
    double anchor = 0;  // Where it was when the window began.
    double extent = 0;  // Its largest magnitude.
    // The sum of the magnitudes of its changes in a window.
    double path = 0;
    double last_path = 0;
    double least_path = flat::kHuge;
    bool has_settled = false;
  };

  // The relative error that will do if no more can be had.
  double Loosest() const {
    if (!tolerance_.is_default) return tolerance_.relative;
    return tolerance_.is_float() ? 1e-4 : 1e-8;
  }

  // `is_final` if more steps cannot be taken, or have stopped helping.
  bool HasSettled(const Element& element, double x, bool is_final,
                  double largest) const {
    const auto steps = static_cast<double>(window_);
    const double size = std::fabs(x);
    const double ulp = tolerance_.epsilon * size;
    const double change = element.path / steps;
    const bool drifts =
        std::fabs(x - element.anchor) > std::max(element.path / 2, 2 * ulp);
    if (!drifts && change <= 16 * ulp + tolerance_.least) return true;
    if (tolerance_.is_default && !is_final) return false;
    const double allowed = tolerance_.absolute + Loosest() * size;
    if (!drifts && is_final) {
      // An element near zero inherits the rounding of the others.
      const bool is_noise = element.path > element.last_path / 8 &&
                            change <= 16 * tolerance_.epsilon * largest;
      if (change <= allowed || is_noise) return true;
    }
    // The paths to come are a geometric series. Rounding can make the last two
    // differ by chance.
    const double shrinkage = element.last_path - element.path - steps * ulp;
    return shrinkage > 0 && change <= allowed &&
           element.path * (element.path / shrinkage) <= allowed;
  }

  const Tolerance& tolerance_;
  int64_t window_;
  int64_t steps_left_;
  // The first window is longer, so that the last ends with the last step.
  int64_t step_in_window_;
  int idle_windows_ = 0;
  std::vector<Element> elements_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_CONVERGENCE_H_
