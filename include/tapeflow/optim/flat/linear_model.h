// The linear least-squares problem that stands for a nonlinear one near a
// point.

#ifndef TAPEFLOW_OPTIM_FLAT_LINEAR_MODEL_H_
#define TAPEFLOW_OPTIM_FLAT_LINEAR_MODEL_H_

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/optim/flat/jacobian.h"

namespace tapeflow::internal::flat {

// |J p + r|², where J is `jacobian` with each column divided by its scale. An
// unknown whose scale is zero is held where it is.
struct LinearProblem {
  const JacobianRows& jacobian;
  const Vector& r;
  const Vector& gradient;  // jacobianᵀ r
  const Vector& norms;     // Of the columns of `jacobian`.
  Vector scales;
  double epsilon;  // The relative error of the entries.
};

// Minimises |J p + r|² + λ |p|² for any damping λ.
class LinearModel {
 public:
  struct Step {
    Vector p;
    double length;
    // |r|² - |J p + r|².
    double decrease;
    // -d log(length) / dλ.
    double shrink_rate;
  };

  virtual ~LinearModel() = default;

  // A step that minimises |J p + r|.
  virtual Step Undamped() = 0;

  // The step whose length is about `radius`, which must be less than the
  // undamped one's.
  virtual Step OfLength(double radius) = 0;

  // If J is too ill-conditioned for the method in use, this makes later models
  // use a better one, and gives true.
  virtual bool Sharpen() { return false; }

  // It can be trusted after Undamped, unless Sharpen gives true.
  virtual size_t rank() const = 0;

  Step Within(double radius, const Step& undamped) {
    return undamped.length <= 1.1 * radius ? undamped : OfLength(radius);
  }

 protected:
  // Searches from `lambda` for the damping that gives a length within the
  // fraction `slack` of `radius`. 1 / length is nearly linear in λ, so Newton's
  // method on it takes few rounds (Moré, 1978).
  template <class Damped>
  static Step FindDamping(const Damped& damped, double radius, double slack,
                          double gradient_norm, double least, double lambda) {
    double low = least;
    double high = gradient_norm / radius;
    for (int round = 0; round < 60 && high > 1e3 * least; ++round) {
      if (!ieee::IsFinite(lambda) || lambda <= low || lambda >= high)
        lambda = std::max(1e-3 * high, std::sqrt(low * high));
      Step step = damped(lambda);
      if (std::abs(step.length - radius) <= slack * radius) return step;
      (step.length > radius ? low : high) = lambda;
      lambda += (step.length / radius - 1) / step.shrink_rate;
    }
    return damped(high);
  }
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_LINEAR_MODEL_H_
