// A gradient integrates λᵀ ∂f/∂p along the interpolant. In stiff equations such
// as y' = -p (y - cos t), ∂f/∂p is a small difference of large terms, which an
// error within the tolerance of y would swamp. This judges an implicit step by
// how far its error moves ∂f/∂p.

#ifndef TAPEFLOW_SOLVE_PARAMETER_ERROR_H_
#define TAPEFLOW_SOLVE_PARAMETER_ERROR_H_

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/solve/error_scale.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/radau.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

class ParameterError {
 public:
  ParameterError(const Problem& problem, const Tolerance& tolerance)
      : problem_(problem),
        epsilon_(tolerance.epsilon),
        relative_(ErrorScale::ImplicitLeeway(tolerance) *
                  std::max(tolerance.relative, tolerance.epsilon)) {}

  // In units of what is allowed.
  double operator()(const Interpolant& curve, const RadauMemory& memory,
                    const Numbers& errors) {
    y_.resize(problem_.size());
    curve.Evaluate(Radau::kInterior, y_.data());
    const double t = curve.t0 + Radau::kInterior * (curve.t1 - curve.t0);
    Probe(t, sizes_);
    // Neither rounding counts, nor what an absolute tolerance lets through.
    for (size_t i = 0; i < y_.size(); ++i) {
      const double size = std::fabs(y_[i]);
      const double error =
          std::fabs(errors[i]) - memory.rounding[i] - 16 * epsilon_ * size;
      y_[i] +=
          std::copysign(std::clamp(error, 0.0, relative_ * size), errors[i]);
    }
    Probe(t, changes_);
    flat::AddMultiple(-1, sizes_, changes_);
    if (const double ratio = Ratio(); ratio < 0.5) return ratio;
    // An element of ∂f/∂p may only be passing through zero.
    curve.Evaluate(1, y_.data());
    Probe(curve.t1, others_);
    for (size_t k = 0; k < sizes_.size(); ++k)
      sizes_[k] = std::max(std::fabs(sizes_[k]), std::fabs(others_[k]));
    return Ratio();
  }

 private:
  // An irregular λ stands for any.
  void Probe(double t, Numbers& slopes) {
    for (size_t i = lambda_.size(); i < y_.size(); ++i)
      lambda_.push_back(flat::Irregular(i * i));
    unused_.resize(y_.size());
    slopes.resize(problem_.num_wanted);
    problem_.lifted.Pull(t, y_.data(), lambda_.data(), unused_.data(),
                         slopes.data());
  }

  double Ratio() const {
    double largest = 0;
    for (size_t k = 0; k < sizes_.size(); ++k) {
      const double ratio =
          std::fabs(changes_[k] / sizes_[k]) / (10 * relative_);
      if (ieee::IsFinite(ratio)) largest = std::max(largest, ratio);
    }
    return largest;
  }

  const Problem& problem_;
  double epsilon_;
  double relative_;
  Numbers y_, lambda_, unused_, sizes_, changes_, others_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_PARAMETER_ERROR_H_
