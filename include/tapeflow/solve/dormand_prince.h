// Integrate's explicit method: the Runge-Kutta pair of orders 5 and 4 of
// Dormand and Prince (1980), with its interpolant of order 4.

#ifndef TAPEFLOW_SOLVE_DORMAND_PRINCE_H_
#define TAPEFLOW_SOLVE_DORMAND_PRINCE_H_

#include <array>
#include <cmath>
#include <cstddef>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/problem.h"

namespace tapeflow::internal {

class DormandPrince {
 public:
  // Takes a step, and gives whether it is finite.
  static bool Take(const OdePoint& from, double end, bool lands,
                   OdeStep& step) {
    step.Begin(from, end, /*is_implicit=*/false);
    for (size_t i = step.first_derivative_; i < step.size(); ++i) {
      if (!ieee::IsFinite(step.k_[0][i])) Replace(step, 0, i, 0);
    }
    RunStagesFrom<1>(step, lands);
    const double h = step.length();
    for (size_t i = 0; i < step.size(); ++i)
      step.errors_[i] = h * Combine<7>(step, kError, i);
    for (size_t i = 0; i < step.singular_.size(); ++i) {
      if (step.IsSingular(i))
        step.errors_[i] = h * (step.SlopeRange(i) + std::fabs(step.k_[4][i]));
    }
    return flat::AllFinite(step.y1_) && flat::AllFinite(step.k_[6]);
  }

  // Hermite's cubic, and a quartic term.
  static void Interpolate(const OdeStep& step, Interpolant::Terms* terms) {
    const double h = step.t1_ - step.t0_;
    for (size_t i = 0; i < step.size(); ++i) {
      const double rise = step.y1_[i] - step.y0_[i];
      const double bend = h * step.k_[0][i] - rise;
      terms[i] = {step.y0_[i], rise, bend, rise - h * step.k_[6][i] - bend,
                  h * Combine<7>(step, kQuartic, i)};
    }
  }

  // The step's length times the fastest rate in the first `count` elements,
  // each measured in its `units`. The last two stages are at one time, so their
  // slopes differ by the Jacobian times the difference of their states.
  static double Stiffness(const OdeStep& step, const Numbers& units,
                          size_t count) {
    double slopes = 0;
    double states = 0;
    const double h = step.length();
    for (size_t i = 0; i < count; ++i) {
      const double slope = h * (step.k_[6][i] - step.k_[5][i]) / units[i];
      const double state = h * Combine<6>(step, kLastStride, i) / units[i];
      slopes += slope * slope;
      states += state * state;
    }
    // States that differ by rounding alone show nothing.
    if (!(states > 1e-8) || !ieee::IsFinite(slopes)) return 0;
    return std::sqrt(slopes / states);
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
  static constexpr Weights kLastStride = {
      kStages[6][0] - kStages[5][0], kStages[6][1] - kStages[5][1],
      kStages[6][2] - kStages[5][2], kStages[6][3] - kStages[5][3],
      kStages[6][4] - kStages[5][4], kStages[6][5]};

  template <size_t kCount>
  static double Combine(const OdeStep& step, const Weights& weights, size_t i) {
    if constexpr (kCount == 1) {
      return weights[0] * step.k_[0][i];
    } else {
      return Combine<kCount - 1>(step, weights, i) +
             weights[kCount - 1] * step.k_[kCount - 1][i];
    }
  }

  template <size_t kStage>
  static void RunStagesFrom(OdeStep& step, bool lands) {
    const double h = step.t1_ - step.t0_;
    for (size_t i = 0; i < step.size(); ++i)
      step.y1_[i] = step.y0_[i] + h * Combine<kStage>(step, kStages[kStage], i);
    step.slope_(kNodes[kStage] == 1 ? step.t1_ : step.t0_ + kNodes[kStage] * h,
                step.y1_.data(), step.k_[kStage].data());
    if (kNodes[kStage] == 1 && lands) {
      for (size_t i = step.first_derivative_; i < step.size(); ++i) {
        if (!ieee::IsFinite(step.k_[kStage][i]))
          Replace(step, kStage, i, step.k_[4][i]);
      }
    }
    if constexpr (kStage < 6) RunStagesFrom<kStage + 1>(step, lands);
  }

  static void Replace(OdeStep& step, size_t stage, size_t i, double slope) {
    step.k_[stage][i] = slope;
    step.singular_.resize(step.size());
    step.singular_[i] = 1;
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_DORMAND_PRINCE_H_
