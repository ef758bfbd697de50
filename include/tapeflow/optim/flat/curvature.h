#ifndef TAPEFLOW_OPTIM_FLAT_CURVATURE_H_
#define TAPEFLOW_OPTIM_FLAT_CURVATURE_H_

#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"

namespace tapeflow::internal::flat {

// The model B of the Hessian: θI after a BFGS update for each remembered step s
// and its change of gradient y. An update ignores a common factor of s and y,
// so each pair is scaled to s·y = 1.
class Curvature {
 public:
  explicit Curvature(size_t memory) : memory_(memory) {}

  size_t size() const { return s_.size(); }
  double theta() const { return theta_; }
  // The oldest is first.
  const Vector& s(size_t i) const { return s_[i]; }
  const Vector& y(size_t i) const { return y_[i]; }

  void Reset(double theta) {
    s_.clear();
    y_.clear();
    theta_ = theta;
  }

  // The pair must have s·y > 0.
  void Remember(Vector s, Vector y) {
    const double factor = 1 / std::sqrt(Dot(s, y));
    for (double& element : s) element *= factor;
    for (double& element : y) element *= factor;
    theta_ = Dot(y, y);
    if (size() == memory_) {
      s_.erase(s_.begin());
      y_.erase(y_.begin());
    }
    s_.push_back(std::move(s));
    y_.push_back(std::move(y));
  }

  // -B⁻¹ gradient, by the two-loop recursion.
  Vector NewtonStep(Vector gradient) const {
    Vector step = std::move(gradient);
    Vector weights(size());
    for (size_t i = size(); i-- > 0;) {
      weights[i] = Dot(s_[i], step);
      AddMultiple(-weights[i], y_[i], step);
    }
    for (double& element : step) element /= -theta_;
    for (size_t i = 0; i < size(); ++i)
      AddMultiple(-weights[i] - Dot(y_[i], step), s_[i], step);
    return step;
  }

 private:
  size_t memory_;
  double theta_ = 1;
  std::vector<Vector> s_;
  std::vector<Vector> y_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_CURVATURE_H_
