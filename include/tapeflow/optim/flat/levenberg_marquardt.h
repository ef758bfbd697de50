#ifndef TAPEFLOW_OPTIM_FLAT_LEVENBERG_MARQUARDT_H_
#define TAPEFLOW_OPTIM_FLAT_LEVENBERG_MARQUARDT_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/damped_least_squares.h"
#include "tapeflow/optim/flat/run.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow::internal::flat {

// One run of Levenberg-Marquardt as a trust-region method (Moré, 1978). Each
// unknown is scaled by the largest norm that its column of the Jacobian has
// had, so its unit does not matter. It refers to `precision`, as Lbfgs does.
class LevenbergMarquardt {
 public:
  using Function = std::function<Vector(const Vector& x)>;

  // `jacobian` gives one row after another.
  LevenbergMarquardt(Function residuals, Function jacobian,
                     const Precision& precision,
                     const optim::LevenbergMarquardtOptions& options)
      : residuals_(std::move(residuals)),
        jacobian_(std::move(jacobian)),
        precision_(precision),
        options_(options) {
    CheckAtLeast(kName, "max_iterations", options.max_iterations, 0);
    CheckAtLeast(kName, "step_tolerance", options.step_tolerance, 0);
  }

  Solution Solve(Vector x) && {
    x_ = std::move(x);
    scales_.resize(x_.size());
    extents_.resize(x_.size());
    r_ = residuals_(x_);
    progress_.evaluations = 1;
    progress_.value = Dot(r_, r_);
    progress_.gradient_norm = std::numeric_limits<double>::quiet_NaN();
    const bool finite =
        std::isfinite(progress_.value) && AllFinite(x_) && MoveTo(x_, r_);
    const Stop stop = finite ? Iterate() : Stop::kNotFiniteAtStart;
    return {progress_, std::move(x_), stop};
  }

 private:
  using Stop = optim::Stop;
  using Step = DampedLeastSquares::Step;
  static constexpr const char* kName = "LevenbergMarquardt";

  void CheckCount(size_t count) const {
    if (count == r_.size()) return;
    ThrowError(ErrorCode::kInvalidArgument, kName, "the function gave ",
               r_.size(), " residuals and then ", count,
               ", and must always give the same number");
  }

  // Does nothing, and gives false, if the Jacobian at `x` is not finite.
  bool MoveTo(const Vector& x, const Vector& r) {
    const size_t n = x.size();
    const Vector rows = jacobian_(x);
    ++progress_.derivative_evaluations;
    if (n > 0) CheckCount(rows.size() / n);
    if (!AllFinite(rows)) return false;
    x_ = x;
    r_ = r;
    columns_.assign(n, Vector(r.size()));
    gradient_.resize(n);
    norms_.resize(n);
    for (size_t j = 0; j < n; ++j) {
      for (size_t i = 0; i < r.size(); ++i) columns_[j][i] = rows[i * n + j];
      gradient_[j] = Dot(columns_[j], r);
      norms_[j] = Norm(columns_[j]);
      scales_[j] = std::max(scales_[j], norms_[j]);
      extents_[j] = std::max(extents_[j], std::abs(x[j]));
      for (double& element : columns_[j]) element /= Scale(j);
    }
    progress_.value = Dot(r, r);
    progress_.gradient_norm = 2 * MaxNorm(gradient_);
    return true;
  }

  double Scale(size_t j) const { return scales_[j] > 0 ? scales_[j] : 1; }

  static double WeightedNorm(const Vector& weights, Vector x) {
    for (size_t j = 0; j < x.size(); ++j) x[j] *= weights[j];
    return Norm(x);
  }

  // The change in the unknowns.
  Vector Unscaled(Step step) const {
    for (size_t j = 0; j < x_.size(); ++j) step.p[j] /= Scale(j);
    return std::move(step.p);
  }

  Stop Iterate() {
    // The first step may change the unknowns by about their own size, unless
    // that is too little to show in the residuals.
    radius_ = WeightedNorm(scales_, x_);
    if (radius_ <= precision_.noise() * Norm(r_)) radius_ = Norm(r_);
    bool go_on = true;
    while (true) {
      if (progress_.gradient_norm == 0) return Stop::kSmallGradient;
      const DampedLeastSquares model(std::move(columns_), r_,
                                     precision_.epsilon);
      const Step undamped = model.Undamped();
      if (IsSmall(Unscaled(undamped))) return Stop::kSmallStep;
      if (!go_on) return Stop::kCallback;
      if (progress_.iterations == options_.max_iterations)
        return Stop::kMaxIterations;
      if (const std::optional<Stop> stop = Descend(model, undamped))
        return *stop;
      ++progress_.iterations;
      go_on = !options_.on_progress || options_.on_progress(progress_);
    }
  }

  // An unknown that tends to zero is measured against the size that it has had.
  bool IsSmall(const Vector& change) const {
    const double tolerance = options_.step_tolerance;
    for (size_t j = 0; j < x_.size(); ++j) {
      if (!(std::abs(change[j]) <=
            tolerance * (std::abs(x_[j]) + kEpsilon * extents_[j])))
        return false;
    }
    return true;
  }

  // Shrinks the region until a step lowers the value, or says why none does.
  std::optional<Stop> Descend(const DampedLeastSquares& model,
                              const Step& undamped) {
    const double value = progress_.value;
    bool finite = true;
    while (true) {
      const Step step =
          undamped.length <= 1.1 * radius_ ? undamped : model.OfLength(radius_);
      Vector x = x_;
      AddMultiple(1, Unscaled(step), x);
      precision_.Round(x);
      if (x == x_ || !(step.decrease > kEpsilon * value)) break;
      const Vector r = residuals_(x);
      ++progress_.evaluations;
      CheckCount(r.size());
      const double decrease = value - Dot(r, r);
      finite = std::isfinite(decrease) && AllFinite(x) &&
               (decrease <= 0 || MoveTo(x, r));
      const double gain = finite ? decrease / step.decrease : -kInfinity;
      if (gain < 0.25) {
        radius_ = std::min(radius_, step.length) * (gain > -1 ? 0.5 : 0.25);
      } else if (gain > 0.75) {
        radius_ = std::max(radius_, 2 * step.length);
      }
      if (gain > 0) return std::nullopt;
    }
    if (!finite) return Stop::kNotFinite;
    return IsAtPrecision(undamped) ? Stop::kPrecision : Stop::kNoDescent;
  }

  // Whether noise can hide the whole step, or all that any unknown could gain.
  bool IsAtPrecision(const Step& undamped) const {
    const double noise = precision_.noise();
    if (WeightedNorm(norms_, Unscaled(undamped)) <=
        noise * WeightedNorm(norms_, x_))
      return true;
    for (size_t j = 0; j < x_.size(); ++j) {
      if (std::pow(gradient_[j] / Scale(j), 2) > noise * progress_.value)
        return false;
    }
    return true;
  }

  Function residuals_;
  Function jacobian_;
  const Precision& precision_;
  const optim::LevenbergMarquardtOptions& options_;
  Vector x_;
  Vector r_;
  std::vector<Vector> columns_;  // Of the Jacobian, over their scales.
  Vector gradient_;              // Jᵀr
  Vector norms_;                 // Of the Jacobian's columns.
  Vector scales_;                // The largest norms so far.
  Vector extents_;  // The largest magnitudes of the unknowns so far.
  double radius_ = 0;
  optim::Progress progress_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_LEVENBERG_MARQUARDT_H_
