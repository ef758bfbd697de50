#ifndef TAPEFLOW_OPTIM_FLAT_LBFGS_H_
#define TAPEFLOW_OPTIM_FLAT_LBFGS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <utility>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/bounded_step.h"
#include "tapeflow/optim/flat/box.h"
#include "tapeflow/optim/flat/curvature.h"
#include "tapeflow/optim/flat/line_search.h"
#include "tapeflow/optim/flat/run.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow::internal::flat {

// One run of L-BFGS-B. It refers to `precision`, which `f` may lower once it
// has seen its own result.
class Lbfgs {
 public:
  using Function = std::function<double(const Vector& x, Vector& gradient)>;

  Lbfgs(Function f, const Precision& precision, Box box,
        const optim::LbfgsOptions& options)
      : f_(std::move(f)),
        precision_(precision),
        box_(std::move(box)),
        options_(options),
        model_(options.memory) {
    CheckAtLeast("Lbfgs", "max_iterations", options.max_iterations, 0);
    CheckAtLeast("Lbfgs", "memory", options.memory, 1);
    CheckAtLeast("Lbfgs", "gradient_tolerance", options.gradient_tolerance, 0);
    CheckAtLeast("Lbfgs", "value_tolerance", options.value_tolerance, 0);
  }

  Solution Solve(Vector x) && {
    box_.Complete(x.size(), precision_);
    for (size_t i = 0; i < x.size(); ++i) x[i] = box_.Clamp(i, x[i]);
    MoveTo(Evaluate(std::move(x)));
    Stop stop = at_.finite ? Iterate() : Stop::kNotFiniteAtStart;
    if (stop == Stop::kPrecision && !IsRepeatable()) stop = Stop::kNoDescent;
    return {progress_, std::move(at_.x), stop};
  }

 private:
  using Stop = optim::Stop;

  struct Point {
    Vector x;
    Vector gradient;
    double value = 0;
    bool finite = false;
  };

  Point Evaluate(Vector x) {
    Point point;
    point.x = std::move(x);
    precision_.Round(point.x);
    point.value = f_(point.x, point.gradient);
    point.finite = std::isfinite(point.value) && AllFinite(point.gradient) &&
                   AllFinite(point.x);
    progress_.derivative_evaluations = ++progress_.evaluations;
    return point;
  }

  void MoveTo(Point point) {
    at_ = std::move(point);
    progress_.value = at_.value;
    progress_.gradient_norm = MaxNorm(box_.Downhill(at_.x, at_.gradient));
  }

  // A function that draws, as dropout does, cannot beat its luckiest value, and
  // so shrinks the steps just as rounding would.
  bool IsRepeatable() {
    return std::abs(Evaluate(at_.x).value - at_.value) <=
           precision_.noise() * std::abs(at_.value);
  }

  Stop Iterate() {
    // The gradient can guide steps that are too fine to show in the value, but
    // not for ever.
    constexpr int kMaxLevelSteps = 10;
    int level_steps = 0;
    double decrease = kInfinity;
    bool go_on = true;
    while (true) {
      if (progress_.gradient_norm <= options_.gradient_tolerance)
        return Stop::kSmallGradient;
      if (decrease < options_.value_tolerance * std::abs(at_.value))
        return Stop::kSmallDecrease;
      if (level_steps == kMaxLevelSteps) return Stop::kPrecision;
      if (!go_on) return Stop::kCallback;
      if (progress_.iterations == options_.max_iterations)
        return Stop::kMaxIterations;
      const double before = at_.value;
      if (const std::optional<Stop> stop = Step()) return *stop;
      decrease = before - at_.value;
      level_steps = decrease > 0 ? 0 : level_steps + 1;
      ++progress_.iterations;
      go_on = !options_.on_progress || options_.on_progress(progress_);
    }
  }

  // Moves by the model, or failing that down the gradient, or says why it
  // cannot.
  std::optional<Stop> Step() {
    if (model_.size() > 0 && !Search(Direction())) return std::nullopt;
    const double length = std::max(1.0, precision_.noise() * Norm(at_.x));
    model_.Reset(Norm(box_.Downhill(at_.x, at_.gradient)) / length);
    return Search(Direction());
  }

  Vector Direction() const {
    Vector step = model_.NewtonStep(at_.gradient);
    if (box_.Room(at_.x, step) >= 1) return step;
    return BoundedStep(model_, box_, at_.x, at_.gradient).Find();
  }

  // Moves to the lowest point found along `direction`, or says why there is
  // none.
  std::optional<Stop> Search(const Vector& direction) {
    const Sample start = {0, at_.value, Dot(at_.gradient, direction)};
    if (!start.finite()) return Stop::kNotFinite;
    if (start.slope >= 0) return Stop::kPrecision;
    Point best;
    bool met_non_finite = false;
    // The slopes put the line's minimum, or its end, no further than this.
    double reach = std::max(1.0, box_.Room(at_.x, direction));
    const auto sample = [&](double step) -> Sample {
      Point point = Evaluate(box_.Move(at_.x, step, direction));
      met_non_finite |= !point.finite;
      if (!point.finite) return {step, kInfinity, kInfinity};
      const Sample result = {step, point.value, Dot(point.gradient, direction)};
      if (result.slope >= 0) reach = std::min(reach, step);
      const bool is_flatter = std::abs(result.slope) < -0.9 * start.slope;
      const double lowest = best.finite ? best.value : at_.value;
      if (point.value < lowest || (point.value == lowest && is_flatter))
        best = std::move(point);
      return result;
    };
    SearchLine(sample, start, reach, precision_.epsilon);
    if (best.finite) {
      Learn(best);
      MoveTo(std::move(best));
      return std::nullopt;
    }
    const double noise = precision_.noise();
    if (-start.slope * reach <= noise * std::abs(at_.value) ||
        reach * MaxNorm(direction) <= noise * MaxNorm(at_.x)) {
      return Stop::kPrecision;
    }
    return met_non_finite ? Stop::kNotFinite : Stop::kNoDescent;
  }

  // A step that ends at a bound or a kink may show no curvature, and is
  // skipped.
  void Learn(const Point& next) {
    Vector s = next.x;
    Vector y = next.gradient;
    AddMultiple(-1, at_.x, s);
    AddMultiple(-1, at_.gradient, y);
    if (Dot(s, y) > kEpsilon * std::abs(Dot(s, at_.gradient)))
      model_.Remember(std::move(s), std::move(y));
  }

  Function f_;
  const Precision& precision_;
  Box box_;
  const optim::LbfgsOptions& options_;
  Curvature model_;
  Point at_;
  optim::Progress progress_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_LBFGS_H_
