// Adaptive steps by the Runge-Kutta pair of orders 5 and 4 of Dormand and
// Prince (1980), with its interpolant of order 4.

#ifndef TAPEFLOW_SOLVE_DORMAND_PRINCE_H_
#define TAPEFLOW_SOLVE_DORMAND_PRINCE_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>

#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/problem.h"

namespace tapeflow::internal {

// All that decides the steps from here on.
struct OdePosition {
  double t = 0;
  Numbers y = {};
  Numbers slope = {};
  double step_size = 0;  // The next to try, or 0 if there is no guess.
  int64_t steps = 0;     // Since the last of the requested times.
};

class DormandPrince {
 public:
  static constexpr const char* kName = "Integrate";
  using Slope = std::function<void(double t, const double* y, double* slope)>;

  // `what` is named in errors. There is an absolute tolerance for each element.
  DormandPrince(const char* what, Slope slope, double relative,
                Numbers absolute, int64_t max_steps)
      : what_(what),
        slope_(std::move(slope)),
        relative_(relative),
        absolute_(std::move(absolute)),
        max_steps_(max_steps),
        other_(absolute_.size()) {
    k_.fill(other_);
  }

  // Completes a position whose t and y were set.
  void Start(OdePosition& at) const {
    at.slope.resize(at.y.size());
    slope_(at.t, at.y.data(), at.slope.data());
    if (!std::isfinite(flat::MaxNorm(at.y)) ||
        !std::isfinite(flat::MaxNorm(at.slope)))
      FailNotFinite(at.t);
  }

  // Takes one step toward `target`, and not past it. Every run shares this one
  // copy of the code, so that a recomputed step is the same to the bit.
  [[gnu::noinline]] void Advance(OdePosition& at, double target) {
    const double distance = std::fabs(target - at.t);
    const double smallest =
        16 * std::numeric_limits<double>::epsilon() * std::fabs(at.t) +
        std::numeric_limits<double>::min();
    if (at.step_size == 0) at.step_size = FirstStepSize(at, distance);
    at.step_size = std::max(at.step_size, smallest);
    k_[0].swap(at.slope);
    for (double most_growth = 10;; most_growth = 1) {
      const bool lands = 1.01 * at.step_size >= distance;
      const double end =
          lands ? target : at.t + std::copysign(at.step_size, target - at.t);
      const double error = Try(at, end);
      const double growth =
          std::isfinite(error)
              ? std::clamp(0.9 * std::pow(error, -0.2), 0.2, most_growth)
              : 0.2;
      const double next_size = growth * std::fabs(end - at.t);
      if (error <= 1) {
        // A step that was cut short says little about the next.
        at.step_size = lands ? std::max(at.step_size, next_size) : next_size;
        from_ = std::exchange(at.t, end);
        at.y.swap(other_);
        at.slope = k_[6];
        if (!lands && ++at.steps >= max_steps_) FailTooManySteps(end, target);
        return;
      }
      at.step_size = next_size;
      if (next_size >= smallest) continue;
      if (!std::isfinite(error)) FailNotFinite(at.t);
      ThrowError(ErrorCode::kFailedPrecondition, kName, "the step size for ",
                 what_, " underflowed at t = ", at.t,
                 ". It may blow up there, or the tolerances may be finer than "
                 "rounding allows");
    }
  }

  // The time at which the last step began.
  double from() const { return from_; }

  // The solution at a time within the last step, which ended at `end`.
  void Interpolate(const OdePosition& end, double t, Numbers& y) const {
    const double h = end.t - from_;
    const double s = (t - from_) / h;
    for (size_t i = 0; i < y.size(); ++i) {
      // Hermite's cubic, and a quartic term.
      const double rise = end.y[i] - other_[i];
      const double bend = h * k_[0][i] - rise;
      const double twist = rise - h * k_[6][i] - bend;
      const double quartic = h * Combine<7>(kQuartic, i);
      y[i] = other_[i] +
             s * (rise + (1 - s) * (bend + s * (twist + (1 - s) * quartic)));
    }
  }

 private:
  using Weights = std::array<double, 7>;

  static constexpr Weights kNodes = {0, 0.2, 0.3, 0.8, 8.0 / 9, 1, 1};
  // The last row is the solution, so a step's last slope is the next's first.
  static constexpr std::array<Weights, 7> kStages = {{
      {},
      {0.2},
      {3.0 / 40, 9.0 / 40},
      {44.0 / 45, -56.0 / 15, 32.0 / 9},
      {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
      {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
      {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84},
  }};
  static constexpr Weights kError = {
      71.0 / 57600,      0,          -71.0 / 16695, 71.0 / 1920,
      -17253.0 / 339200, 22.0 / 525, -1.0 / 40};
  static constexpr Weights kQuartic = {
      -12715105075.0 / 11282082432,  0,
      87487479700.0 / 32700410799,   -10690763975.0 / 1880347072,
      701980252875.0 / 199316789632, -1453857185.0 / 822651844,
      69997945.0 / 29380423};

  template <size_t kCount>
  double Combine(const Weights& weights, size_t i) const {
    double sum = weights[0] * k_[0][i];
    for (size_t j = 1; j < kCount; ++j) sum += weights[j] * k_[j][i];
    return sum;
  }

  template <size_t kStage>
  void RunStagesFrom(const OdePosition& at, double end) {
    const double h = end - at.t;
    for (size_t i = 0; i < other_.size(); ++i)
      other_[i] = at.y[i] + h * Combine<kStage>(kStages[kStage], i);
    slope_(kNodes[kStage] == 1 ? end : at.t + kNodes[kStage] * h, other_.data(),
           k_[kStage].data());
    if constexpr (kStage < 6) RunStagesFrom<kStage + 1>(at, end);
  }

  // Leaves the state at `end` in other_, and gives the largest error in units
  // of the tolerance.
  double Try(const OdePosition& at, double end) {
    RunStagesFrom<1>(at, end);
    double largest = 0;
    for (size_t i = 0; i < other_.size(); ++i) {
      const double size = std::max(std::fabs(at.y[i]), std::fabs(other_[i]));
      const double error = std::fabs((end - at.t) * Combine<7>(kError, i)) /
                           (absolute_[i] + relative_ * size);
      if (!std::isfinite(error) || !std::isfinite(other_[i]))
        return std::numeric_limits<double>::infinity();
      largest = std::max(largest, error);
    }
    return largest;
  }

  // The time in which the state changes by a hundredth, if that means anything.
  double FirstStepSize(const OdePosition& at, double distance) const {
    double size = 0;
    double speed = 0;
    for (size_t i = 0; i < at.y.size(); ++i) {
      const double unit = absolute_[i] + relative_ * std::fabs(at.y[i]);
      size = std::max(size, std::fabs(at.y[i]) / unit);
      speed = std::max(speed, std::fabs(at.slope[i]) / unit);
    }
    if (size < 1 || speed * distance < 1) return 1e-6 * distance;
    return std::min(0.01 * size / speed, 0.1 * distance);
  }

  [[noreturn]] void FailNotFinite(double t) const {
    ThrowError(ErrorCode::kFailedPrecondition, kName, what_,
               " or its slope is NaN or infinite at t = ", t);
  }

  [[noreturn]] void FailTooManySteps(double t, double target) const {
    ThrowError(ErrorCode::kResourceExhausted, kName, what_, " took ",
               max_steps_, " steps and reached only t = ", t, " on the way to ",
               target,
               ". Raise max_steps or the tolerances; the equations may be "
               "stiff");
  }

  const char* what_;
  Slope slope_;
  double relative_;
  Numbers absolute_;
  int64_t max_steps_;
  std::array<Numbers, 7> k_;
  Numbers other_;  // The state at the end of the step where no position is.
  double from_ = 0;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_DORMAND_PRINCE_H_
