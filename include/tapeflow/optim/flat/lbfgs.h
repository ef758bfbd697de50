#ifndef TAPEFLOW_OPTIM_FLAT_LBFGS_H_
#define TAPEFLOW_OPTIM_FLAT_LBFGS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/axis_check.h"
#include "tapeflow/optim/flat/bounded_step.h"
#include "tapeflow/optim/flat/box.h"
#include "tapeflow/optim/flat/line_search.h"
#include "tapeflow/optim/flat/run.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow::internal::flat {

// One run of L-BFGS-B. It refers to `precision`, which `f` may lower once it
// has seen its own result.
//
// It descends until it stalls. It then measures the scale of each unknown and
// starts afresh in those units, and has converged only if that leads nowhere.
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
    box_.Complete("Lbfgs", x.size(), precision_);
    for (size_t i = 0; i < x.size(); ++i) x[i] = box_.Clamp(i, x[i]);
    extents_ = Extents(x);
    MoveTo(Evaluate(std::move(x)));
    attempts_.kind = Attempts::kTrial;
    Stop stop = at_.finite ? Minimize() : Stop::kNotFiniteAtStart;
    if ((stop == Stop::kPrecision || stop == Stop::kSmallDecrease) &&
        IsBlocked())
      stop = Stop::kNotFinite;
    if (stop == Stop::kPrecision && !IsRepeatable()) stop = Stop::kNoDescent;
    return {progress_, std::move(at_.x), stop, std::move(attempts_.last_error)};
  }

 private:
  using Stop = optim::Stop;

  Point Evaluate(Vector x) {
    Point point;
    point.x = std::move(x);
    precision_.Round(point.x);
    progress_.derivative_evaluations = ++progress_.evaluations;
    const bool has_returned =
        attempts_.Try([&] { point.value = f_(point.x, point.gradient); });
    point.finite = has_returned && ieee::IsFinite(point.value) &&
                   AllFinite(point.gradient) && AllFinite(point.x);
    return point;
  }

  void MoveTo(Point point) {
    at_ = std::move(point);
    extents_.Include(at_.x, at_.gradient);
    progress_.value = at_.value;
    progress_.gradient_norm = MaxNorm(box_.Downhill(at_.x, at_.gradient));
  }

  // Whether the function gives the same value again. A random one, as with
  // dropout, stalls at its luckiest value, which would pass for convergence.
  bool IsRepeatable() {
    const Point again = Evaluate(at_.x);
    return again.finite && std::abs(again.value - at_.value) <=
                               precision_.noise() * std::abs(at_.value);
  }

  // Whether the run has got no further since a NaN or an error stopped it. No
  // single axis shows that, if the way down runs along a narrow valley.
  bool IsBlocked() const {
    return blocked_.finite && !IsBelow(blocked_.value, precision_.noise()) &&
           !Differ(blocked_.x, at_.x, precision_.noise());
  }

  bool IsBelow(double value, double fraction) const {
    return at_.value < value - fraction * std::abs(value);
  }

  Stop Minimize() {
    // Rounding can shift an unknown near zero for ever.
    constexpr int kMaxLevelRounds = 3;
    if (const std::optional<Stop> stop = Descend()) return *stop;
    // Every point after the first stall is a probe.
    attempts_.kind = Attempts::kProbe;
    std::vector<size_t> all(at_.x.size());
    std::iota(all.begin(), all.end(), size_t{0});
    for (int level_rounds = 0;;) {
      const Point before = at_;
      const auto iterations = progress_.iterations;
      AxisCheck::Report report =
          AxisCheck([this](Vector x) { return Evaluate(std::move(x)); },
                    precision_, box_, extents_)
              .Run(at_, all);
      if (!report.has_slope && iterations == 0 && box_.lower != box_.upper)
        report.fault = Stop::kPlateau;
      MoveTo(std::move(report.best));
      Rescale(std::move(report.scales));
      if (const std::optional<Stop> stop = Descend()) return *stop;
      const bool has_fallen = IsBelow(before.value, precision_.noise()) &&
                              Differ(before.x, at_.x, precision_.rounding());
      if (!has_fallen && !HasGoneFar(before.x) &&
          (!Differ(before.x, at_.x, precision_.noise()) ||
           ++level_rounds >= kMaxLevelRounds) &&
          !LeaveSaddle()) {
        return report.fault.value_or(progress_.gradient_norm == 0
                                         ? Stop::kSmallGradient
                                         : Stop::kPrecision);
      }
      if (progress_.iterations == options_.max_iterations)
        return Stop::kMaxIterations;
      progress_.iterations = std::max(progress_.iterations, iterations + 1);
    }
  }

  bool HasGoneFar(const Vector& from) const {
    for (size_t i = 0; i < from.size(); ++i) {
      if (std::abs(at_.x[i] - from[i]) > 1e-2 * extents_[i]) return true;
    }
    return false;
  }

  // Whether a few steps from a point nearby end lower.
  bool LeaveSaddle() {
    std::optional<Vector> x = WithoutSymmetry(at_.x, extents_, precision_);
    if (!x || std::exchange(has_left_symmetry_, true)) return false;
    for (size_t i = 0; i < x->size(); ++i) {
      const bool is_held =
          at_.gradient[i] != 0 && at_.x[i] == box_.Ahead(i, -at_.gradient[i]);
      (*x)[i] = is_held ? at_.x[i] : box_.Clamp(i, (*x)[i]);
    }
    Point start = at_;
    Point blocked = blocked_;
    Point nearby = Evaluate(std::move(*x));
    if (!nearby.finite) return false;
    MoveTo(std::move(nearby));
    for (int step = 0; step < kSaddleSteps; ++step) {
      if (IsBelow(start.value, precision_.noise())) return true;
      const double value = at_.value;
      if (!Step() || at_.value >= value) break;
    }
    MoveTo(std::move(start));
    blocked_ = std::move(blocked);
    return false;
  }

  // From here on the model is of x / scales_. Powers of two keep that exact.
  void Rescale(Vector scales) {
    double least = kHuge;
    for (double& scale : scales) {
      if (!ieee::IsFinite(scale)) scale = 0;
      if (scale > 0) least = std::min(least, scale);
    }
    for (double& scale : scales) {
      if (scale == 0) scale = least < kHuge ? least : 1;
      scale = std::ldexp(1.0, std::ilogb(scale));
    }
    scales_ = std::move(scales);
    scaled_box_ = box_.Over(scales_);
    model_.Reset(1);
  }

  // Takes steps until there is a reason to stop. Gives nothing if it stalls.
  std::optional<Stop> Descend() {
    // The gradient can guide steps that do not show in the value, but those
    // that hardly show in the unknowns either lead nowhere.
    constexpr int kMaxIdleSteps = 5;
    int idle_steps = 0;
    double decrease = kHuge;
    while (true) {
      if (options_.gradient_tolerance > 0 &&
          progress_.gradient_norm <= options_.gradient_tolerance)
        return Stop::kSmallGradient;
      if (options_.value_tolerance > 0 &&
          decrease < options_.value_tolerance * std::abs(at_.value))
        return Stop::kSmallDecrease;
      if (progress_.gradient_norm == 0 || idle_steps == kMaxIdleSteps)
        return std::nullopt;
      if (!go_on_) return Stop::kCallback;
      if (progress_.iterations == options_.max_iterations)
        return Stop::kMaxIterations;
      const double value = at_.value;
      Vector before = at_.x;
      if (!Step()) return std::nullopt;
      TryLimit(before);
      decrease = value - at_.value;
      AddMultiple(-1, at_.x, before);
      const bool is_idle = !IsBelow(value, precision_.rounding()) &&
                           Norm(Over(std::move(before))) <=
                               precision_.noise() * Norm(Over(at_.x));
      idle_steps = is_idle ? idle_steps + 1 : 0;
      ++progress_.iterations;
      go_on_ = !options_.on_progress || options_.on_progress(progress_);
    }
  }

  void TryLimit(const Vector& before) {
    std::optional<Vector> limit = extents_.Limit(before, at_.x, precision_);
    if (!limit) return;
    for (size_t i = 0; i < limit->size(); ++i)
      (*limit)[i] = box_.Clamp(i, (*limit)[i]);
    const auto kind = std::exchange(attempts_.kind, Attempts::kProbe);
    Point point = Evaluate(std::move(*limit));
    attempts_.kind = kind;
    if (point.finite && point.value < at_.value) MoveTo(std::move(point));
  }

  // To the model's units for a point or a step, and back. For a gradient it is
  // the other way around.
  Vector Over(Vector v) const {
    for (size_t i = 0; i < scales_.size(); ++i) v[i] /= scales_[i];
    return v;
  }
  Vector Times(Vector v) const {
    for (size_t i = 0; i < scales_.size(); ++i) v[i] *= scales_[i];
    return v;
  }

  // Moves by the model, or failing that down the gradient, if it can.
  bool Step() {
    if (progress_.gradient_norm == 0) return false;
    if (model_.size() > 0 && Search(Direction())) return true;
    const double length = std::max(1.0, precision_.noise() * Norm(at_.x));
    model_.Reset(scales_.empty()
                     ? Norm(box_.Downhill(at_.x, at_.gradient)) / length
                     : 1);
    return Search(Direction());
  }

  Vector Direction() const {
    Vector step = Times(model_.NewtonStep(Times(at_.gradient)));
    if (AllFinite(step) && box_.Room(at_.x, step) >= 1) return step;
    return Times(BoundedStep(model_, scales_.empty() ? box_ : scaled_box_,
                             Over(at_.x), Times(at_.gradient))
                     .Find());
  }

  // Moves to the lowest point found along `direction`, if there is one.
  bool Search(const Vector& direction) {
    const Sample start = {.slope = Dot(at_.gradient, direction)};
    if (!ieee::IsFinite(start.slope) || start.slope >= 0) return false;
    const double max_step = std::max(1.0, box_.Room(at_.x, direction));
    const double rounding = precision_.rounding() * std::abs(at_.value);
    Point best;
    double lowest = 0;
    const auto sample = [&](double step) -> Sample {
      Point point = Evaluate(box_.Move(at_.x, step, direction));
      if (!point.finite) return {.step = step, .finite = false};
      double change = point.value - at_.value;
      const double slope = Dot(point.gradient, direction);
      if (!ieee::IsFinite(change) || !ieee::IsFinite(slope))
        return {.step = step, .finite = false};
      // The slopes give a change that rounding hides in the values, as under a
      // large offset (Hager and Zhang, 2005). Such a step counts only if it is
      // long enough to change the slope.
      const double trapezoid = step * (start.slope + slope) / 2;
      const bool is_hidden =
          change == 0 ||
          std::max(std::abs(change), std::abs(trapezoid) / 2) <= rounding;
      if (is_hidden) change = trapezoid;
      if (change < lowest && point.x != at_.x &&
          (!is_hidden || step >= max_step ||
           std::abs(slope - start.slope) > -0.1 * start.slope)) {
        lowest = change;
        best = std::move(point);
      }
      return {step, change, slope};
    };
    // A shorter step than this changes no unknown.
    double resolution = kHuge;
    for (size_t i = 0; i < direction.size(); ++i) {
      if (direction[i] == 0) continue;
      resolution = std::min(
          resolution, precision_.epsilon * std::abs(at_.x[i] / direction[i]));
    }
    const bool is_blocked = !SearchLine(sample, start, max_step, resolution);
    if (is_blocked) blocked_ = best.finite ? best : at_;
    if (!best.finite) return false;
    Learn(best);
    MoveTo(std::move(best));
    return true;
  }

  // A step that ends at a bound or a kink may show no curvature, and is
  // skipped.
  void Learn(const Point& next) {
    Vector s = next.x;
    Vector y = next.gradient;
    AddMultiple(-1, at_.x, s);
    AddMultiple(-1, at_.gradient, y);
    // The scale of an unknown that a bound holds was not measured.
    for (size_t i = 0; i < scales_.size(); ++i) {
      if (s[i] == 0 && next.x[i] == box_.Ahead(i, -next.gradient[i])) y[i] = 0;
    }
    const double curvature = Dot(s, y);
    if (ieee::IsFinite(curvature) &&
        curvature > kEpsilon * std::abs(Dot(s, at_.gradient)))
      model_.Remember(Over(std::move(s)), Times(std::move(y)));
  }

  Function f_;
  const Precision& precision_;
  Box box_;
  const optim::LbfgsOptions& options_;
  Curvature model_;
  // Both are empty until the first stall.
  Vector scales_;
  Box scaled_box_;
  Point at_;
  Point blocked_;  // Where a NaN or an error last ended a search.
  Extents extents_;
  bool go_on_ = true;
  Attempts attempts_;
  bool has_left_symmetry_ = false;
  optim::Progress progress_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_LBFGS_H_
