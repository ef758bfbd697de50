// One step of the Runge-Kutta pair of orders 5 and 4 of Dormand and
// Prince (1980), with its interpolant of order 4.

#ifndef TAPEFLOW_SOLVE_DORMAND_PRINCE_H_
#define TAPEFLOW_SOLVE_DORMAND_PRINCE_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/solve/problem.h"

namespace tapeflow::internal {

using OdeSlope = std::function<void(double t, const double* y, double* slope)>;

struct OdePoint {
  double t = 0;
  Numbers y = {};
  Numbers slope = {};
};

class DormandPrince {
 public:
  // The elements from `first_derivative` on may have an infinite slope at the
  // start or at the target, as the derivatives of y' = 1 - √y have at y = 0.
  DormandPrince(OdeSlope slope, size_t size, size_t first_derivative)
      : slope_(std::move(slope)),
        first_derivative_(first_derivative),
        y0_(size),
        y1_(size) {
    k_.fill(y0_);
  }

  const OdeSlope& slope() const { return slope_; }
  bool IsDerivative(size_t i) const { return i >= first_derivative_; }
  size_t size() const { return y0_.size(); }

  // Takes a step, and gives whether it is finite. The accessors then describe
  // it.
  bool Take(const OdePoint& from, double end, bool lands) {
    t0_ = from.t;
    t1_ = end;
    y0_ = from.y;
    k_[0] = from.slope;
    singular_.clear();
    for (size_t i = first_derivative_; i < size(); ++i) {
      if (!ieee::IsFinite(k_[0][i])) Replace(0, i, 0);
    }
    RunStagesFrom<1>(lands);
    return flat::AllFinite(y1_) && flat::AllFinite(k_[6]);
  }

  double t0() const { return t0_; }
  double t1() const { return t1_; }
  double length() const { return std::fabs(t1_ - t0_); }
  const Numbers& y0() const { return y0_; }
  const Numbers& y1() const { return y1_; }
  const Numbers& slope0() const { return k_[0]; }
  const Numbers& slope1() const { return k_[6]; }

  // Whether element i has no finite slope at one end.
  bool IsSingular(size_t i) const { return !singular_.empty() && singular_[i]; }
  bool has_singular() const { return !singular_.empty(); }

  // The estimated error. Beside a singularity it is all of the change.
  double Error(size_t i) const {
    return length() * (IsSingular(i) ? SlopeRange(i) + std::fabs(k_[4][i])
                                     : std::fabs(Combine<7>(kError, i)));
  }

  // The largest slope that the stages met, less the smallest.
  double SlopeRange(size_t i) const {
    double low = k_[0][i];
    double high = low;
    for (size_t stage = 2; stage < 7; ++stage) {
      low = std::min(low, k_[stage][i]);
      high = std::max(high, k_[stage][i]);
    }
    return high - low;
  }

  // Whether no polynomial fits those slopes. Wherever a jump lies in the step,
  // the estimate is at least 71/57600 of it.
  bool IsRough(size_t i) const {
    return !IsSingular(i) && Error(i) > 1e-3 * length() * SlopeRange(i);
  }

  // The solution at a time within the step, and its slope unless that is null.
  void Interpolate(double t, double* y, double* slope = nullptr) const {
    const double h = t1_ - t0_;
    const double s = (t - t0_) / h;
    for (size_t i = 0; i < size(); ++i) {
      // Hermite's cubic, and a quartic term.
      const double rise = y1_[i] - y0_[i];
      const double bend = h * k_[0][i] - rise;
      const double twist = rise - h * k_[6][i] - bend;
      const double quartic = h * Combine<7>(kQuartic, i);
      y[i] = y0_[i] +
             s * (rise + (1 - s) * (bend + s * (twist + (1 - s) * quartic)));
      if (slope == nullptr) continue;
      slope[i] = (rise + (1 - 2 * s) * (bend + 2 * s * (1 - s) * quartic) +
                  s * (2 - 3 * s) * twist) /
                 h;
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
  void RunStagesFrom(bool lands) {
    const double h = t1_ - t0_;
    for (size_t i = 0; i < size(); ++i)
      y1_[i] = y0_[i] + h * Combine<kStage>(kStages[kStage], i);
    slope_(kNodes[kStage] == 1 ? t1_ : t0_ + kNodes[kStage] * h, y1_.data(),
           k_[kStage].data());
    if (kNodes[kStage] == 1 && lands) {
      for (size_t i = first_derivative_; i < size(); ++i) {
        if (!ieee::IsFinite(k_[kStage][i])) Replace(kStage, i, k_[4][i]);
      }
    }
    if constexpr (kStage < 6) RunStagesFrom<kStage + 1>(lands);
  }

  void Replace(size_t stage, size_t i, double slope) {
    k_[stage][i] = slope;
    singular_.resize(size());
    singular_[i] = true;
  }

  OdeSlope slope_;
  size_t first_derivative_;
  double t0_ = 0;
  double t1_ = 0;
  Numbers y0_;
  Numbers y1_;
  std::array<Numbers, 7> k_;
  std::vector<bool> singular_;  // Empty if no element is.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_DORMAND_PRINCE_H_
