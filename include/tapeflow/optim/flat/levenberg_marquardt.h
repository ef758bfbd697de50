#ifndef TAPEFLOW_OPTIM_FLAT_LEVENBERG_MARQUARDT_H_
#define TAPEFLOW_OPTIM_FLAT_LEVENBERG_MARQUARDT_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/axis_check.h"
#include "tapeflow/optim/flat/box.h"
#include "tapeflow/optim/flat/damped_least_squares.h"
#include "tapeflow/optim/flat/run.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow::internal::flat {

// One run of Levenberg-Marquardt as a trust-region method (Moré, 1978). Each
// unknown is scaled by the largest norm that its column of the Jacobian has
// had, so its unit does not matter. It refers to `precision`, as Lbfgs does.
//
// A stall proves a minimum only if the undamped step is small and the Jacobian
// has full rank. Any other is checked first.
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
    start_ = x_;
    extents_ = Extents(x_);
    r_ = residuals_(x_);
    progress_.evaluations = 1;
    progress_.value = Dot(r_, r_);
    progress_.gradient_norm = ieee::Nan();
    const bool finite = AllFinite(r_) && AllFinite(x_) && MoveTo(x_, r_);
    const Stop stop = finite ? Minimize() : Stop::kNotFiniteAtStart;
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

  // Rounds `x` first.
  Vector Residuals(Vector& x) {
    precision_.Round(x);
    ++progress_.evaluations;
    Vector r;
    const bool has_returned = Attempt(is_probing_, [&] {
      r = residuals_(x);
      CheckCount(r.size());
    });
    if (!has_returned) r.assign(r_.size(), ieee::Nan());
    return r;
  }

  Vector Jacobian(const Vector& x) {
    ++progress_.derivative_evaluations;
    Vector rows;
    const bool has_returned = Attempt(is_probing_, [&] {
      rows = jacobian_(x);
      if (!x.empty()) CheckCount(rows.size() / x.size());
    });
    if (!has_returned) rows.assign(r_.size() * x.size(), ieee::Nan());
    return rows;
  }

  // Does nothing, and gives false, if the Jacobian at `x` is not finite.
  bool MoveTo(const Vector& x, const Vector& r) {
    const size_t n = x.size();
    const Vector rows = Jacobian(x);
    if (!AllFinite(rows)) return false;
    x_ = x;
    r_ = r;
    live_ = r;
    for (size_t i = 0; i < r.size(); ++i) {
      if (MaxNorm(rows.data() + i * n, n) == 0) live_[i] = 0;
    }
    const double largest = MaxNorm(live_);
    unit_ =
        largest > 0 ? std::ldexp(1.0, std::max(std::ilogb(largest), -1000)) : 1;
    for (double& element : live_) element /= unit_;
    squares_ = Dot(live_, live_);
    columns_.assign(n, Vector(r.size()));
    gradient_.resize(n);
    norms_.resize(n);
    for (size_t j = 0; j < n; ++j) {
      for (size_t i = 0; i < r.size(); ++i) columns_[j][i] = rows[i * n + j];
      gradient_[j] = Dot(columns_[j], live_);
      norms_[j] = Norm(columns_[j]);
      scales_[j] = std::max(scales_[j], norms_[j]);
    }
    extents_.Include(x, norms_);
    progress_.value = Dot(r, r);
    progress_.gradient_norm = 2 * unit_ * MaxNorm(gradient_);
    return true;
  }

  // How much lower the sum of the squares of `r` is, in the square of unit_. A
  // residual that stays the same adds no rounding, however large it is.
  std::optional<double> Decrease(const Vector& r) const {
    if (!AllFinite(r)) return std::nullopt;
    double sum = 0;
    for (size_t i = 0; i < r.size(); ++i) {
      if (r[i] == r_[i]) continue;
      // As a volatile, the quotient is formed first even under -ffast-math.
      const volatile double change = (r_[i] - r[i]) / unit_;
      const volatile double total = (r_[i] + r[i]) / unit_;
      sum += change * total;
    }
    if (!ieee::IsFinite(sum)) return std::nullopt;
    return sum;
  }

  // Moves to `x` if the value falls by more than `least`.
  bool TryMove(Vector x, double least) {
    const Vector r = Residuals(x);
    const std::optional<double> decrease = Decrease(r);
    return decrease && *decrease > least && AllFinite(x) && MoveTo(x, r);
  }

  std::vector<Vector> ColumnsOver(const Vector& scales) const {
    std::vector<Vector> columns = columns_;
    for (size_t j = 0; j < columns.size(); ++j) {
      if (scales[j] == 0) continue;
      for (double& element : columns[j]) element /= scales[j];
    }
    return columns;
  }

  // The linearised problem at x_. Its steps are in multiples of unit_.
  DampedLeastSquares Model() const {
    return {ColumnsOver(scales_), live_, precision_.epsilon};
  }

  Vector After(const Step& step) const {
    Vector x = x_;
    for (size_t j = 0; j < x.size(); ++j) {
      if (scales_[j] > 0) x[j] += step.p[j] * (unit_ / scales_[j]);
    }
    return x;
  }

  // The first step may change the unknowns by about their own size, unless that
  // is too little to show in the residuals.
  void ForgetScales(bool is_start) {
    scales_ = norms_;
    Vector sizes = x_;
    for (size_t j = 0; j < x_.size(); ++j) sizes[j] *= scales_[j];
    radius_ = Norm(sizes);
    const double residual = unit_ * Norm(live_);
    if (radius_ <= (is_start ? precision_.noise() * residual : 0))
      radius_ = residual;
    last_level_step_ = kHuge;
  }

  Stop Minimize() {
    // Rounding can shift an unknown near zero for ever.
    constexpr int kMaxLevelRounds = 3;
    for (int round = 0, level_rounds = 0;; ++round) {
      ForgetScales(/*is_start=*/round == 0);
      const std::optional<Stop> stop = Descend();
      if (stop && *stop != Stop::kSmallStep) return *stop;
      is_probing_ = true;
      if (!ResidualsAreRounding() && LeaveSaddle()) continue;
      if (stop) return *stop;
      const Stop success =
          MaxNorm(gradient_) == 0 ? Stop::kSmallGradient : Stop::kPrecision;
      if (ResidualsAreRounding()) return success;
      // A column that has shrunk by orders leaves its unknown no room to move.
      if (Differ(scales_, norms_, 1e3)) continue;
      AxisCheck::Report report = CheckAxes();
      if (!report.has_slope && MaxNorm(norms_) == 0 && !x_.empty() &&
          progress_.iterations == 0)
        return Stop::kPlateau;
      const bool has_fallen =
          report.best.value < (1 - precision_.noise()) * squares_ ||
          report.fault == Stop::kPlateau;
      const bool goes_on = Differ(x_, report.best.x, precision_.noise()) &&
                           (has_fallen || ++level_rounds < kMaxLevelRounds);
      if (goes_on && progress_.iterations == options_.max_iterations)
        return Stop::kMaxIterations;
      if (!goes_on || !TryMove(std::move(report.best.x), -kHuge))
        return report.fault.value_or(HidesSlope() ? Stop::kPlateau : success);
      ++progress_.iterations;
    }
  }

  // The model has no negative curvature, so it takes a maximum for a minimum.
  // An unknown that is level and that only rounding has moved from its start
  // may be on one, as an angle of 0 or π often is. If so, this gives a point
  // nearby.
  std::optional<Vector> OffTheStart() const {
    const double slight = std::cbrt(precision_.epsilon);
    const double residual = Norm(r_);
    Vector x = x_;
    bool has_stayed = false;
    for (size_t j = 0; j < x.size(); ++j) {
      const double way = std::abs(x[j] - start_[j]);
      const bool is_level =
          std::abs(gradient_[j]) * unit_ < slight * norms_[j] * residual;
      if (!is_level || way > slight * extents_[j] ||
          way * norms_[j] > slight * residual)
        continue;
      x[j] = start_[j];
      has_stayed = true;
    }
    if (!has_stayed) return std::nullopt;
    return Nearby(std::move(x), extents_);
  }

  // Whether a few steps from a point nearby end lower.
  bool LeaveSaddle() {
    std::optional<Vector> nearby = OffTheStart();
    if (!nearby) nearby = WithoutSymmetry(x_, extents_, precision_);
    if (!nearby || std::exchange(has_left_symmetry_, true)) return false;
    const Vector x = x_;
    const Vector r = r_;
    const Vector scales = scales_;
    if (!TryMove(std::move(*nearby), -kHuge)) return false;
    ForgetScales(/*is_start=*/true);
    for (int step = 0; step < kSaddleSteps; ++step) {
      if (Decrease(r).value_or(0) < -precision_.noise() * squares_) return true;
      const DampedLeastSquares model = Model();
      if (!StepInRegion(model, model.Undamped())) break;
    }
    MoveTo(x, r);
    scales_ = scales;
    return false;
  }

  // Takes steps until there is a reason to stop. Gives nothing if it stalls.
  std::optional<Stop> Descend() {
    while (MaxNorm(gradient_) > 0) {
      const DampedLeastSquares model = Model();
      const Step undamped = model.Undamped();
      if (IsSmall(undamped)) {
        if (model.rank() < x_.size() || Differ(scales_, norms_, 1e3)) break;
        return Stop::kSmallStep;
      }
      if (!go_on_) return Stop::kCallback;
      if (progress_.iterations == options_.max_iterations)
        return Stop::kMaxIterations;
      const Vector before = x_;
      if (!StepInRegion(model, undamped) && !StepOnLevel(undamped)) break;
      if (std::optional<Vector> limit =
              extents_.Limit(before, x_, precision_)) {
        const bool was_probing = std::exchange(is_probing_, true);
        TryMove(std::move(*limit), 0);
        is_probing_ = was_probing;
      }
      ++progress_.iterations;
      go_on_ = !options_.on_progress || options_.on_progress(progress_);
    }
    return std::nullopt;
  }

  // A step that is tiny beside an unknown still matters if that has an offset,
  // as a date does. It then shows in the value.
  bool IsSmall(const Step& undamped) const {
    const Vector x = After(undamped);
    const bool gains = undamped.decrease > precision_.noise() * squares_;
    return AllFinite(x) &&
           !Differ(x, x_, std::max(options_.step_tolerance, gains ? 0 : 1e-10));
  }

  // Shrinks the region until a step lowers the value, if any does.
  bool StepInRegion(const DampedLeastSquares& model, const Step& undamped) {
    while (true) {
      const double radius = radius_ / unit_;
      const Step step =
          undamped.length <= 1.1 * radius ? undamped : model.OfLength(radius);
      Vector x = After(step);
      precision_.Round(x);
      if (x == x_ || !ieee::IsFinite(step.decrease) ||
          step.decrease <= kEpsilon * squares_)
        return false;
      const double length = step.length * unit_;
      const Vector r = Residuals(x);
      const std::optional<double> decrease = Decrease(r);
      const bool finite =
          decrease && AllFinite(x) && (*decrease <= 0 || MoveTo(x, r));
      const double gain = finite ? *decrease / step.decrease : -kHuge;
      if (gain < 0.25) {
        radius_ = std::min(radius_, length) * (gain > -1 ? 0.5 : 0.25);
      } else if (gain > 0.75) {
        radius_ = std::max(radius_, 2 * length);
      }
      if (gain > 0) return true;
    }
  }

  // Large residuals hide a gain that the model still sees. Its steps are taken
  // on trust for as long as they shrink.
  bool StepOnLevel(const Step& undamped) {
    const double rounding = precision_.rounding() * squares_;
    const double length = undamped.length * unit_;
    Vector x = After(undamped);
    if (!AllFinite(x) || undamped.decrease > rounding ||
        length > 0.9 * last_level_step_ || !Differ(x, x_, precision_.noise()))
      return false;
    last_level_step_ = length;
    return TryMove(std::move(x), -rounding);
  }

  // Whether the last digits of the unknowns account for every residual.
  bool ResidualsAreRounding() const {
    for (size_t i = 0; i < r_.size(); ++i) {
      double reach = 0;
      for (size_t j = 0; j < x_.size(); ++j)
        reach += std::abs(columns_[j][i] * x_[j]);
      if (std::abs(r_[i]) > 2 * precision_.epsilon * reach) return false;
    }
    return true;
  }

  // Runs an AxisCheck on the unknowns that have no slope here, and on those
  // that the model says could lower the value alone.
  AxisCheck::Report CheckAxes() {
    const size_t n = x_.size();
    const double noise = precision_.noise();
    std::vector<size_t> unsettled;
    for (size_t j = 0; j < n; ++j) {
      const double pull =
          norms_[j] > 0 ? std::abs(gradient_[j]) / norms_[j] : 0;
      if (gradient_[j] == 0 ||
          (pull * pull > noise * squares_ &&
           pull * unit_ > precision_.rounding() * norms_[j] * std::abs(x_[j])))
        unsettled.push_back(j);
    }
    const auto evaluate = [&](Vector x) -> Point {
      const Vector r = Residuals(x);
      const std::optional<double> decrease = Decrease(r);
      if (!decrease) return {};
      const Vector rows = Jacobian(x);
      Vector gradient(n);
      for (size_t i = 0; i < r.size(); ++i)
        AddMultiple(r[i] / unit_, rows.data() + i * n, gradient.data(), n);
      return AsPoint(std::move(x), std::move(gradient), squares_ - *decrease);
    };
    Box everywhere;
    everywhere.Complete(n, precision_);
    return AxisCheck(evaluate, precision_, everywhere, extents_)
        .Run(AsPoint(x_, gradient_, squares_), unsettled);
  }

  // From Jᵀr / unit_ and the sum of the squares of r / unit_.
  Point AsPoint(Vector x, Vector gradient, double value) const {
    for (double& element : gradient) element = 2 * element / unit_;
    const bool finite = AllFinite(gradient) && AllFinite(x);
    return {std::move(x), std::move(gradient), value, finite};
  }

  // Where a few rows of the Jacobian dwarf the others, as for an exponential
  // whose rate is far too high, the way down is a curved valley too narrow to
  // follow. The columns then look dependent, but are not once the rows are of
  // one size.
  bool HidesSlope() {
    std::vector<Vector> columns = ColumnsOver(norms_);
    const auto rank = [&](double power) {
      return DampedLeastSquares(columns, live_,
                                std::pow(precision_.epsilon, power) / 4)
          .rank();
    };
    const size_t apparent_rank = rank(0.4);
    for (size_t i = 0; i < r_.size(); ++i) {
      double largest = 0;
      for (const Vector& column : columns)
        largest = std::max(largest, std::abs(column[i]));
      for (Vector& column : columns) column[i] /= largest > 0 ? largest : 1;
    }
    if (apparent_rank < x_.size() && HasRunOff()) return true;
    if (rank(0.2) <= apparent_rank) return false;
    for (const size_t i : TurningRows()) {
      for (Vector& column : columns) column[i] = 0;
    }
    const size_t true_rank = rank(0.2);
    if (true_rank <= apparent_rank) return false;
    const DampedLeastSquares model = Model();
    const Step undamped = model.Undamped();
    return model.rank() < true_rank ||
           (undamped.decrease > precision_.noise() * squares_ &&
            Differ(After(undamped), x_, precision_.noise()));
  }

  // A step can fling unknowns that have almost no effect so far that their part
  // of the model turns into a constant.
  bool HasRunOff() const {
    for (size_t j = 0; j < x_.size(); ++j) {
      if (start_[j] != 0 && std::abs(x_[j]) > 1e5 * std::abs(start_[j]))
        return true;
    }
    return false;
  }

  // The rows that are small only because their residual is at its own minimum.
  // A slight move changes those entirely.
  std::vector<size_t> TurningRows() {
    const size_t n = x_.size();
    Vector x = x_;
    for (size_t j = 0; j < n; ++j)
      x[j] += std::cbrt(precision_.epsilon) * Irregular(j) * x[j];
    const Vector rows = Jacobian(x);
    std::vector<size_t> turning;
    for (size_t i = 0; i < r_.size() && AllFinite(rows.data() + i * n, n);
         ++i) {
      bool turns = true;
      for (size_t j = 0; j < n; ++j)
        turns &= std::abs(rows[i * n + j] - columns_[j][i]) >=
                 std::abs(columns_[j][i]);
      if (turns) turning.push_back(i);
    }
    return turning;
  }

  Function residuals_;
  Function jacobian_;
  const Precision& precision_;
  const optim::LevenbergMarquardtOptions& options_;
  Vector start_;
  Vector x_;
  Vector r_;
  // The residuals that depend on the unknowns here, with zeros for the rest.
  // They are divided by unit_, a power of two, so that the sum of their squares
  // neither overflows nor underflows.
  Vector live_;
  double unit_ = 1;
  double squares_ = 0;
  std::vector<Vector> columns_;  // Of the Jacobian.
  Vector gradient_;              // Jᵀ live_
  Vector norms_;                 // Of the Jacobian's columns.
  Vector scales_;                // The largest norms so far.
  Extents extents_;
  double radius_ = 0;
  double last_level_step_ = kHuge;
  bool go_on_ = true;
  bool is_probing_ = false;  // Every point after the first stall is a probe.
  bool has_left_symmetry_ = false;
  optim::Progress progress_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_LEVENBERG_MARQUARDT_H_
