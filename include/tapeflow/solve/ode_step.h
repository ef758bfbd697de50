// One step of Integrate, as either of its methods leaves it.

#ifndef TAPEFLOW_SOLVE_ODE_STEP_H_
#define TAPEFLOW_SOLVE_ODE_STEP_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "tapeflow/solve/problem.h"

namespace tapeflow::internal {

using OdeSlope = std::function<void(double t, const double* y, double* slope)>;

struct OdePoint {
  double t = 0;
  Numbers y = {};
  Numbers slope = {};
};

// The solution within a step. At the fraction s of the step, an element is
//   start + s (rise + (1 - s) (bend + s (twist + (1 - s) quartic))).
struct Interpolant {
  struct Terms {
    double At(double s) const {
      return start +
             s * (rise + (1 - s) * (bend + s * (twist + (1 - s) * quartic)));
    }
    // The derivative by s.
    double RateAt(double s) const {
      return rise + (1 - 2 * s) * (bend + 2 * s * (1 - s) * quartic) +
             s * (2 - 3 * s) * twist;
    }

    double start, rise, bend, twist, quartic;
  };

  double FractionAt(double t) const { return (t - t0) / (t1 - t0); }
  void Evaluate(double fraction, double* y) const {
    for (const Terms& element : elements) *y++ = element.At(fraction);
  }

  double t0 = 0;
  double t1 = 0;
  std::vector<Terms> elements;
};

class OdeStep {
 public:
  // The elements from `first_derivative` on may have an infinite slope at the
  // start or at the target, as the derivatives of y' = 1 - √y have at y = 0.
  OdeStep(OdeSlope slope, size_t size, size_t first_derivative)
      : slope_(std::move(slope)),
        first_derivative_(first_derivative),
        y0_(size),
        y1_(size),
        errors_(size) {
    k_.fill(y0_);
  }

  const OdeSlope& slope() const { return slope_; }
  bool IsDerivative(size_t i) const { return i >= first_derivative_; }
  size_t size() const { return y0_.size(); }

  bool is_implicit() const { return is_implicit_; }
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
  double Error(size_t i) const { return std::fabs(errors_[i]); }
  // The same with their signs.
  const Numbers& errors() const { return errors_; }

  // The largest slope that the step met, less the smallest.
  double SlopeRange(size_t i) const {
    double low = k_[0][i];
    double high = low;
    for (size_t stage = 2; stage < 7; ++stage) {
      low = std::min(low, k_[stage][i]);
      high = std::max(high, k_[stage][i]);
    }
    return high - low;
  }

  // Whether no polynomial fits the slopes of an explicit step. Wherever a jump
  // lies in it, the estimate is at least 71/57600 of the jump.
  bool IsRough(size_t i) const {
    return !IsSingular(i) && Error(i) > 1e-3 * length() * SlopeRange(i);
  }

 private:
  friend class DormandPrince;
  friend class Radau;

  void Begin(const OdePoint& from, double end, bool is_implicit) {
    is_implicit_ = is_implicit;
    t0_ = from.t;
    t1_ = end;
    y0_ = from.y;
    k_[0] = from.slope;
    singular_.clear();
  }

  OdeSlope slope_;
  size_t first_derivative_;
  bool is_implicit_ = false;
  double t0_ = 0;
  double t1_ = 0;
  Numbers y0_;
  Numbers y1_;
  Numbers errors_;
  // The slopes at the start, within the step and at its end. The second of them
  // is less accurate than the others.
  std::array<Numbers, 7> k_;
  std::vector<char> singular_;  // Empty if no element is.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_ODE_STEP_H_
