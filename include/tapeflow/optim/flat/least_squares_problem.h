// A least-squares problem on vectors of doubles, and its robust losses.

#ifndef TAPEFLOW_OPTIM_FLAT_LEAST_SQUARES_PROBLEM_H_
#define TAPEFLOW_OPTIM_FLAT_LEAST_SQUARES_PROBLEM_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/atlas.h"
#include "tapeflow/optim/flat/box.h"
#include "tapeflow/optim/flat/jacobian.h"
#include "tapeflow/optim/robust_loss.h"

namespace tapeflow::internal::flat {

struct LeastSquaresProblem {
  // It also says which of the residuals have robust losses. `is_promising` says
  // that the Jacobian at this point will probably be asked for next.
  std::function<Vector(const Vector& point, bool is_promising,
                       std::vector<LossRange>& losses)>
      residuals;
  // By the coordinates around `point`, without the losses.
  std::function<JacobianRows(const Vector& point)> jacobian;
  Atlas atlas;
  Box box;
};

// The residuals at a point, after their losses.
//
// A block r with the loss ρ adds ρ(s) to the value, where s = |r|². Its model
// is that of iteratively reweighted least squares, ρ′(s) |J p + r|². That has
// the right gradient, and for a concave loss it lies above the loss's own
// model.
struct Residuals {
  Residuals() = default;
  Residuals(const char* who, Vector r, const std::vector<LossRange>& losses)
      : values(std::move(r)) {
    if (losses.empty() || !AllFinite(values)) return;
    unweighted = values;
    weights.assign(values.size(), 1);
    for (const LossRange& range : losses) {
      for (size_t i = range.first; i < range.last; i += range.block_size)
        ApplyLoss(who, range.loss, i, range.block_size);
    }
  }

  // As the function gave them.
  const Vector& raw() const { return weights.empty() ? values : unweighted; }

  // Those of the model.
  Vector Weighted() const {
    Vector weighted = raw();
    for (size_t i = 0; i < weights.size(); ++i) weighted[i] *= weights[i];
    return weighted;
  }

  void Weigh(JacobianRows& jacobian) const {
    if (weights.empty()) return;
    jacobian.Transform([&](size_t i, size_t /*j*/, double value) {
      return weights[i] == 0 ? 0 : weights[i] * value;
    });
  }

  Vector values;  // The sum of their squares is the value.
  // r and √ρ′ for each row. They are empty if there are no losses.
  Vector unweighted;
  Vector weights;

 private:
  void ApplyLoss(const char* who, const optim::RobustLoss& loss, size_t first,
                 size_t size) {
    const double s = Dot(&values[first], &values[first], size);
    const auto [rho, slope] = loss(s);
    if (!ieee::IsFinite(rho) || !ieee::IsFinite(slope)) {
      values[first] = ieee::Nan();
      return;
    }
    if (rho < 0 || slope < 0) {
      ThrowError(ErrorCode::kInvalidArgument, who,
                 "a robust loss must be neither negative nor falling, but at ",
                 s, " one is ", rho, " with the slope ", slope);
    }
    const double weight = std::sqrt(slope);
    const double factor = s > 0 ? std::sqrt(rho) / std::sqrt(s) : weight;
    for (size_t i = first; i < first + size; ++i) {
      weights[i] = weight;
      values[i] *= factor;
    }
    if (s == 0 && rho > 0) values[first] = std::sqrt(rho);
  }
};

// The function at a place.
struct Evaluation : Place {
  bool is_finite() const { return AllFinite(r.values) && AllFinite(point); }

  Residuals r;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_LEAST_SQUARES_PROBLEM_H_
